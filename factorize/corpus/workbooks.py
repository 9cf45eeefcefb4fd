"""Read an Excel sheet as the lines of a TSV file, so that the same code finds the header of any table."""

import csv
import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from factorize.corpus.columns import same_name
from factorize.corpus.streams import check_inflation, open_seekable
from factorize.errors import FactorizeError, first_line, option, warn

_HEAD = 30  # this many first rows decide a sheet's header and width
_MOST_ROWS = 1 << 20  # as in Excel
_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)[\"']")


def _open(file: IO[bytes], with_values: bool) -> Any:
    from openpyxl import load_workbook

    with warnings.catch_warnings():  # openpyxl warns about styles and extensions, which hold no text.
        warnings.simplefilter("ignore")
        return load_workbook(file, read_only=True, data_only=with_values, keep_links=False)


def _cells(sheet: Any) -> Iterator[tuple]:
    sheet.reset_dimensions()  # some programs state a wrong size
    for number, row in enumerate(sheet.iter_rows()):
        if number == _MOST_ROWS:
            raise ValueError(f"a sheet has over {_MOST_ROWS:,} rows")
        yield row


def _text(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    text = unescape(value) if isinstance(value, str) else "" if value is None else str(value)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _value(cell: Any, computed: Any, path: Path) -> Any:
    # Some programs store a text that starts with = as a formula without a value.
    if cell.data_type == "f" and computed.value is None and computed.data_type != "str":
        warn(f"{path} has formulas that were never calculated. They are read as they were typed.")
        return cell.value
    return computed.value


def _rows(sheet: Any, open_values: Callable[[], Any], path: Path) -> Iterator[list[str]]:
    """Yield each row's texts. From the first formula on, the sheet is also read with its calculated values."""
    values: Iterator[tuple] | None = None
    for number, row in enumerate(_cells(sheet)):
        if values is None and any(cell.data_type == "f" for cell in row):
            values = islice(_cells(open_values()[sheet.title]), number, None)
        shown = row if values is None else next(values)
        yield [_text(_value(cell, computed, path)) for cell, computed in zip(row, shown, strict=True)]


def _merged_cells(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """Return the cells that span several rows. By their first row, each is a column and a last row, all from 0."""
    from openpyxl.utils import range_boundaries

    merged, end = defaultdict[int, list](list), b""
    with sheet._get_source() as source:  # In read-only mode, openpyxl gives them in no other way.
        while part := source.read(1 << 20):
            for found in _MERGED.finditer(end + part):
                column, first, _, last = range_boundaries(found[1].decode())
                merged[first - 1] += [(column - 1, last - 1)] * (last > first)
            end = part[-100:]
    return merged


def _with_merged(rows: Iterator[list[str]], merged: dict[int, list[tuple[int, int]]]) -> Iterator[list[str]]:
    """Give a merged cell's text to each row that it spans, unless that row has no text of its own."""
    spanning: dict[int, tuple[int, str]] = {}  # by column: the last row, and the text
    for number, row in enumerate(rows):
        spanning = {column: own for column, own in spanning.items() if own[0] >= number}
        for column, (_, text) in spanning.items() if any(row) else ():
            row += [""] * (column + 1 - len(row))
            row[column] = text
        spanning |= {column: (last, row[column]) for column, last in merged.get(number, ()) if column < len(row)}
        yield row


def _choose_sheet(book: Any, asked: str | None, column: str, path: Path) -> Any:
    """Return the sheet that was asked for, or else the only one with content, or else the only one with `column`."""
    heads = {
        sheet.title: [_text(c.value) for row in islice(_cells(sheet), _HEAD) for c in row] for sheet in book.worksheets
    }
    if asked is not None:
        found = [title for title in heads if same_name(title, asked)]
    elif len(found := [title for title, cells in heads.items() if any(cells)] or list(heads)[:1]) > 1:
        found = [title for title in found if any(same_name(cell, column) for cell in heads[title])]
    if len(found) != 1:
        problem = f"no sheet named {asked!r}" if asked else "several sheets"
        listed = ", ".join(map(repr, heads))[:400]
        raise FactorizeError(f"{path} has {problem}. Choose one with {option('sheet')}: {listed}.")
    return book[found[0]]


def _as_lines(rows: Iterator[list[str]]) -> Iterator[str]:
    head = list(islice(rows, _HEAD))
    width = max((at + 1 for row in head for at, cell in enumerate(row) if cell), default=1)
    for row in chain(head, rows):
        csv.writer(line := io.StringIO(), delimiter="\t", lineterminator="\n").writerow((row + [""] * width)[:width])
        yield line.getvalue()


def sheet_lines(path: Path, sheet: str | None, column: str) -> Iterator[str]:
    """Yield a line for each row, with quotes where a cell needs them. A line may hold line breaks in its quotes."""
    with open_seekable(path) as file:
        try:
            check_inflation(sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()), file.seek(0, 2), path)
            with closing(_open(file, False)) as book:
                merged = _merged_cells(chosen := _choose_sheet(book, sheet, column, path))
                yield from _as_lines(_with_merged(_rows(chosen, lambda: _open(file, True), path), merged))
        except (FactorizeError, Warning, MemoryError):
            raise
        except Exception as error:  # zipfile, the XML parser and openpyxl each have their own error classes.
            raise FactorizeError(
                f"Cannot read {path} as an Excel workbook ({first_line(error)[:120]}). Save it again as .xlsx, without "
                "a password."
            ) from None
