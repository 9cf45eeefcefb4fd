"""Read CSV, TSV and Excel tables. Each row is a passage.

Many programs write TSV with no quoting at all, so that a cell may open with a quotation. Others quote a cell that
holds a tab or a line break. Each row is read in the way that fits the table, and where both fit, the file is refused.
"""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path

from factorize.config import Settings
from factorize.corpus.chats import BESIDE_A_CHAT, CHAT_COLUMNS, looks_like_a_chat
from factorize.corpus.columns import Column, choose_text_column, find_beside, find_column, same_name
from factorize.corpus.files import format_of
from factorize.corpus.headers import HEAD, NUMBER, Header, find_header, numbered_header
from factorize.corpus.passages import MAX_CHARACTERS, Passage
from factorize.corpus.streams import read_lines
from factorize.corpus.workbooks import sheet_lines
from factorize.errors import FactorizeError, option, warn

_EVIDENCE_LINES, _EVIDENCE_CHARACTERS = 1000, 10_000  # how much is searched for a sign of how the file was written
# The first matches a cell that no writer with quoting would produce, and the second one that only such a writer would.
_BARE_QUOTE = re.compile(r'(?:^|\t)"[^"\t]*"[^"\t\n]')
_DOUBLED_QUOTE = re.compile(r'(?:^|\t)"[^"\t]*""[^"\t]+""[^\t]*"(?:\t|$)')
MOST_CELLS = 1_000_000  # in one line
_LAYOUTS = {",": "CSV", "\t": "TSV"}
_NUMBERED_ROW = re.compile(r"\d+[,;\t]\S")
# In a table of one column, a first cell with one of these names is taken as the header without a warning.
_USUAL_NAME = re.compile(
    r"\s*(?:0|body|(?:text|sentence|review|content|comment|message|conversation|prompt|question|passage|document|tweet)s?)\s*",
    re.I,
)
# pandas writes 30.0 in a column with missing values. 1.000 may be one or a thousand, so it is no match.
_WHOLE = re.compile(r"(-?\d{1,9})(?:[.,]0{1,2})?|(\d(?:\.\d+)?[eE]\+?0?\d)")


def _are_rows(lines: list[str], header: Header) -> bool:
    """Say whether the lines that one quoted row spans could as well be rows of their own."""
    first, *others = [line.rstrip("\n").split(header.delimiter) for line in lines if not line.isspace()] or [[]]
    if not others or len(first) != len(header.names) or len(first) == 1:
        return False
    beside = [at for at, cell in enumerate(first) if not cell.startswith('"')]

    def kinds(row: list[str]) -> list[str]:
        return ["number" if NUMBER(row[at]) else "text" if row[at].strip() else "nothing" for at in beside]

    alike = sum(len(row) == len(first) and kinds(row) == kinds(first) for row in others)
    return 2 * alike > len(others) and (header.delimiter == "\t" or "number" in kinds(first))


class _Rows:
    def __init__(self, lines: Iterator[str], header: Header, quoting: str, path: Path) -> None:
        self._header, self._quoting, self._path = header, quoting, path
        self._waiting, self._lines = deque[str](), lines
        self._is_undecided = quoting == "auto" and header.delimiter == "\t"  # whether to infer the quoting
        self._signs: set[str] = {"csv"} if header.is_quoted else set()
        self._unquoted: set[tuple[bool, int]] = set()  # the columns with bare text, and whether that had a comma

    def _next_line(self) -> str:
        return self._waiting.popleft() if self._waiting else next(self._lines, "")

    def _note_signs(self, line: str) -> None:
        start = line[:_EVIDENCE_CHARACTERS]
        self._signs |= {sign for sign, cell in (("none", _BARE_QUOTE), ("csv", _DOUBLED_QUOTE)) if cell.search(start)}
        for at, cell in enumerate(
            start.rstrip("\n").split("\t") if start.count("\t") == len(self._header.names) - 1 else ()
        ):
            if cell.strip() and '"' not in cell and not NUMBER(cell) and cell != "NA":
                self._unquoted |= {(False, at), ("," in cell, at)}

    def _quoted(self, taken: list[str]) -> list[str]:
        """Parse the row that starts on the single line in `taken`, and append its further lines to `taken`."""

        def more() -> Iterator[str]:
            while line := self._next_line():
                taken.append(line)
                yield line

        header, lines = self._header, chain(taken[:1], more())
        return next(csv.reader(lines, delimiter=header.delimiter, strict=True, skipinitialspace=header.is_spaced))

    def _look_ahead(self) -> None:
        """Note the signs in the coming lines, unless the signs so far agree."""
        if len(self._signs) != 1 and len(self._waiting) < _EVIDENCE_LINES // 2:
            self._waiting += (lines := [*islice(self._lines, _EVIDENCE_LINES - len(self._waiting))])
            for line in lines:
                self._note_signs(line)

    def _are_quotations(self, row: list[str], line: str) -> bool:
        """Say whether the quote marks around the cells of a line are a part of their text.

        A writer quotes either all its text, or only the cells that need it. Excel counts a comma as such a need.
        """
        pairs = enumerate(zip(row, line.rstrip("\n").split("\t"), strict=False))
        quoted = {at: cell for at, (cell, raw) in pairs if cell and raw == f'"{cell}"'}
        if quoted:
            self._look_ahead()
        is_needless = any(("," in cell, at) in self._unquoted for at, cell in quoted.items())
        return bool(quoted) and "csv" not in self._signs and (is_needless or "none" in self._signs)

    def _fits_as_quoted(self, row: list[str], taken: list[str], number: int) -> bool:
        width = len(self._header.names)
        fits_bare = taken[0].count("\t") == width - 1
        if fits_bare and (len(row) != width or (len(taken) == 1 and self._are_quotations(row, taken[0]))):
            return False
        if not _are_rows(taken, self._header):
            return True
        self._look_ahead()
        if len(self._signs) != 1:
            raise FactorizeError(self._ambiguity(number, len(taken)))
        return self._signs == {"csv"}

    def _ambiguity(self, number: int, count: int, outcome: str = "") -> str:
        return (
            f"{self._path}, lines {number:,} to {number + count - 1:,}: the quoting is ambiguous. They may be one row "
            f"with a quoted cell, or rows whose text has quote marks. {outcome}Say which: {option('quoting', 'csv')}, "
            f"or {option('quoting', 'none')}."
        )

    def _row(self, line: str, number: int) -> tuple[list[str], int]:
        """Return the cells of the row that starts on a line, and the number of lines that it spans."""
        bare, taken = line.rstrip("\n").split(self._header.delimiter), [line]
        # A table of one column has no delimiter, so its writer had no reason to quote what follows a comma.
        is_one_column = len(self._header.names) == 1
        if self._quoting == "none" or (is_one_column and not line.startswith('"')):
            return bare, 1
        if self._is_undecided and ('"' in line or number < _EVIDENCE_LINES):
            self._note_signs(line)
        try:
            row = self._quoted(taken)
        except csv.Error as error:
            if not self._is_undecided or (self._header.is_quoted and len(taken) > 1):
                raise FactorizeError(
                    f"{self._path}, line {number:,}: the quotes do not pair up ({error}). Put such a cell in quotes, "
                    f'and double each quote inside it: "". If the file quotes no cell, add {option("quoting", "none")}.'
                ) from None
            self._signs.add("none")
        else:
            if not self._is_undecided and self._quoting == "auto" and _are_rows(taken, self._header):
                warn(self._ambiguity(number, len(taken), "They are read as one. "))
            is_text = is_one_column and len(row) > 1  # it only opens with a quotation
            if not is_text and (not self._is_undecided or self._fits_as_quoted(row, taken, number)):
                return row, len(taken)
        self._waiting.extendleft(reversed(taken[1:]))
        return bare, 1

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        number = self._header.line + 2
        while line := self._next_line():
            row, length = self._row(line, number)
            if not line.isspace() or self._header.delimiter in line:
                yield number, row
            number += length


def read_rows(lines: Iterator[str], header: Header, quoting: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not a blank line, with the number of its first line and as many cells as the header."""
    width, is_warned = len(header.names), False
    for line, cells in _Rows(lines, header, quoting, path):
        if width == 1:
            cells = [header.delimiter.join(cells)]
        elif any(cell.strip() for cell in cells[width:]):
            raise FactorizeError(
                f"{path}, line {line:,} has {len(cells)} cells where the header has {width}. Put quotes around a cell "
                f"that holds {header.delimiter!r}. If the rows have names, give that column a header."
            )
        elif len(cells) < width and any(cell.strip() for cell in cells) and not is_warned:
            is_warned = True
            warn(
                f"{path}, line {line:,} has {len(cells)} cell(s) where the header has {width}, and the others are "
                "taken as empty. If a text goes on over several lines, it needs quotes around it."
            )
        yield line, cells + [""] * (width - len(cells))


def parse_integer(cell: str) -> int | None:
    """Return the whole number in a cell, or None if the cell holds anything else."""
    found = _WHOLE.fullmatch(cell.strip())
    return int(number) if found and (number := float(found[1] or found[2])).is_integer() else None


def _bounded(lines: Iterator[str], delimiters: str, path: Path) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > MOST_CELLS and max(map(line.count, delimiters)) > MOST_CELLS:
            raise FactorizeError(f"{path}, line {number:,} has over {MOST_CELLS:,} delimiters. Break it into rows.")
        yield line


def _open(path: Path, settings: Settings, wanted: str) -> tuple[Header | None, list[str], Iterator]:
    """Return the header, the first lines, and the rows below the header with their lines' numbers."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    if (format := format_of(path, settings.format)) == "xlsx":
        lines, delimiters, quoting = sheet_lines(path, settings.sheet, wanted), "\t", "csv"
    else:
        delimiters, quoting = settings.delimiter or ("\t,;|" if format == "tsv" else ",;\t|"), settings.quoting
        lines = _bounded(read_lines(path, settings.encoding), delimiters, path)
    head = list(islice(lines, max(HEAD, (settings.header_line or 0) + 5)))
    plain = [line.replace('"', "'") for line in head] if quoting == "none" else head
    if settings.no_header:
        header = numbered_header(plain, delimiters)
    else:
        header = find_header(plain, wanted, delimiters, settings.header_line, path)
    if header is None:
        return None, [], iter([])
    return header, plain, read_rows(chain(head[header.line + 1 :], lines), header, quoting, path)


def _column_of_words(header: Header, head: list[str], asked: str | None, path: Path) -> int:
    """Return the text column of a table without a header: the one asked for, or else the only one with words."""
    columns = header.columns_below(head)
    lettered = [at for at, cells in enumerate(columns) if not all(map(NUMBER, cells))]
    spaced = [at for at in lettered if 2 * sum(" " in cell.strip() for cell in columns[at]) > len(columns[at])]
    if asked is None and (found := next((at for at in (lettered, spaced, range(len(columns))) if len(at) == 1), None)):
        return found[0]
    if asked in header.names and (int(asked) in lettered or not lettered):
        return int(asked)
    listed = ", ".join(f"{at} ({cells[0][:30]!r})" for at, cells in enumerate(columns[:20]) if cells)
    raise FactorizeError(f"{path} has the columns {listed}, counted from 0. Choose one with {option('text_column')}.")


def _named_column(header: Header, head: list[str], settings: Settings, path: Path, beside: Sequence[Column]) -> int:
    try:
        text = choose_text_column(header.names, settings.text_column, str(path), CHAT_COLUMNS, beside)
    except FactorizeError as error:
        cure = f"add {option('no_header', True)} or give {option('header_line')}"
        raise type(error)(f"{error} If line {header.line + 1} is not its header, {cure}.") from None
    name = header.names[text]
    is_meant = settings.header_line or same_name(name, settings.text_column or "text") or _USUAL_NAME.fullmatch(name)
    cells = [header.delimiter.join(row) for row in header.rows_below(head)] if len(header.names) == 1 else []
    if cells[1:] and all(_NUMBERED_ROW.match(cell) for cell in cells):
        warn(
            f"{path}: every row starts with a number and a delimiter, though the header has one column. They are read "
            "as a part of the text. If they are row numbers, put a name for them at the start of the header."
        )
    if not is_meant and not beside:
        warn(
            f"{path}: line {header.line + 1}, {name[:40]!r}, is taken as the header of the only column. If it is text, "
            f"add {option('no_header', True)}. If it is a title, name the real header with {option('text_column')}."
        )
    return text


def _distinct_names(names: list[str]) -> list[str]:
    """Return a header's names with a number after each repeated one, as pandas writes them: `a`, `a.1`."""
    found: dict[str, None] = {}
    for name in names:
        found[next(own for own in chain([name], (f"{name}.{n}" for n in count(1))) if own not in found)] = None
    return [*found]


def read_table(path: Path, settings: Settings, beside: Sequence[Column] = (), whole: bool = False) -> Iterator[Passage]:
    header, head, rows = _open(path, settings, settings.text_column or (beside[0].name if beside else "text"))
    if header is None:
        return
    others = [find_beside(header.names, column, str(path)) for column in beside]
    if settings.no_header:
        text = _column_of_words(header, head, settings.text_column, path)
    else:
        text = _named_column(header, head, settings, path, beside)
    key = find_column(header.names, settings.id_column, option("id_column"), str(path)) if settings.id_column else None
    is_workbook = format_of(path, settings.format) == "xlsx"
    layout = "Excel" if is_workbook else _LAYOUTS.get(header.delimiter, f"CSV with {header.delimiter!r}")
    place = "no header" if settings.no_header else f"header on line {header.line + 1}"
    origin = f"{layout}, {place}, column {header.names[text].strip()[:40]!r}"
    has_index = len(header.names) > 1 and not header.names[0].strip()  # pandas writes a frame's index so
    of_chats = {name: at for name in BESIDE_A_CHAT for at, own in enumerate(header.names) if same_name(own, name)}
    names = _distinct_names(header.names) if whole else []
    for row, (line, cells) in enumerate(rows):
        index = cells[0].strip() if has_index and cells[0].strip() else None
        number = parse_integer(index) if index else None
        keys = None if key is None else cells[key].strip()
        label, own = index if number is None else number, tuple(None if at is None else cells[at] for at in others)
        record = dict(zip(names, cells, strict=False)) if whole else None
        passage = Passage(cells[text], str(path), row, line, keys, index=label, origin=origin, cells=own, record=record)
        if looks_like_a_chat(passage.text):
            passage = passage.holding(
                passage.text, {name: cells[at] for name, at in of_chats.items()}, header.names[text]
            )
        yield passage


def read_columns(path: Path, settings: Settings, names: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells in the columns `names`, for each row in which one of them is filled."""
    header, _, rows = _open(path, settings, names[0])
    if header is None:
        raise FactorizeError(f"{path} is empty. It needs a header with the columns {', '.join(names)}.")
    columns = [find_column(header.names, name, None, str(path)) for name in names]
    for line, cells in rows:
        if any(cells[column].strip() for column in columns):
            yield line, [cells[column] for column in columns]
