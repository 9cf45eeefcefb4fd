"""CSV and TSV: a passage a row."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from factorize.config import Settings
from factorize.corpus.columns import choose_columns, same_name
from factorize.corpus.files import read_lines, suffix
from factorize.corpus.passages import MAX_CHARACTERS, Passage
from factorize.errors import FactorizeError

_HEAD = 30  # the header is among this many first lines


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "), [])


def _filled(line: str, delimiter: str) -> int:
    return sum(bool(cell.strip()) for cell in _cells(line, delimiter))


def find_header(head: list[str], wanted: str, delimiters: str) -> tuple[int, str] | None:
    """The header's line, from 0, and its delimiter: the first line with a cell named `wanted`."""
    found = [
        (number, delimiter)
        for number, line in enumerate(head)
        for delimiter in delimiters
        if any(same_name(cell, wanted) for cell in _cells(line, delimiter))
    ]
    return found[0] if found else None


def _guess_header(head: list[str], delimiters: str) -> tuple[int, str]:
    """Without a known name to look for: the first line that is not empty, or else a title above a table."""
    filled = [number for number, line in enumerate(head) if line.strip(delimiters + " \n")]
    delimiter = max(delimiters, key=lambda delimiter: _filled(head[filled[0]], delimiter))
    if _filled(head[filled[0]], delimiter) == 1:
        for other in delimiters:
            widths = [len(_cells(head[number], other)) for number in filled[-3:]]
            if len(filled) > 3 and min(widths) == max(widths) > 1:
                wide = [number for number in filled if _filled(head[number], other) == widths[0]]
                if wide:
                    return wide[0], other
    return filled[0], delimiter


def _quotes_cells(line: str) -> bool:
    """Whether every cell of a TSV line that opens with a quote is quoted as spreadsheets do it."""
    return all(re.fullmatch(r'(?!").*|"([^"]|"")*+"?', cell) for cell in line.rstrip("\n").split("\t"))


def _rows(lines: Iterable[str], delimiter: str, skipped: int, where: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not a blank line, with the number of its first line."""
    lines = iter(lines)
    number = skipped + 1
    for line in lines:
        # Many programs write TSV with no quoting at all, so that a cell may open with a quotation.
        if delimiter == "\t" and not _quotes_cells(line):
            row, length = line.rstrip("\n").split("\t"), 1
        else:
            reader = csv.reader(chain([line], lines), delimiter=delimiter, strict=True, skipinitialspace=False)
            try:
                row, length = next(reader), reader.line_num
            except csv.Error as error:
                raise FactorizeError(
                    f"{where}, line {number:,}: the quotes do not pair up ({error}). "
                    'Put such a cell in quotes, and write each quote inside it twice: "".'
                ) from None
        if not line.isspace() or delimiter in line:
            yield number, row
        number += length


def read_table(path: Path, settings: Settings) -> Iterator[Passage]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    lines = read_lines(path, settings.encoding)
    head = list(islice(lines, _HEAD))
    delimiters = settings.delimiter or ("\t,;|" if suffix(path) == ".tsv" else ",;\t|")
    if not any(line.strip(delimiters + " \n") for line in head):
        return
    first, delimiter = find_header(head, settings.text_column or "text", delimiters) or _guess_header(head, delimiters)
    names = _cells(head[first], delimiter)
    text, key = choose_columns(names, settings, str(path))
    for row, (line, cells) in enumerate(_rows(chain(head[first + 1 :], lines), delimiter, first + 1, path)):
        if len(names) == 1:
            # Nothing shows a lone column's delimiter, so its writer had no reason to quote a comma.
            cells = [delimiter.join(cells)]
        elif any(cell.strip() for cell in cells[len(names) :]):
            raise FactorizeError(
                f"{path}, line {line:,} has {len(cells)} cells where the header has {len(names)}. "
                f"Put quotes round a cell that holds {delimiter!r}, or name another --delimiter."
            )
        cells += [""] * (len(names) - len(cells))
        yield Passage(cells[text], str(path), row, line, None if key is None else cells[key].strip())
