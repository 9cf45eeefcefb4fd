"""Find a table's header and delimiter in its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from factorize.corpus.columns import same_name
from factorize.errors import FactorizeError, option, warn

HEAD = 30  # the header is among this many first lines
NUMBER = re.compile(r"\s*[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*").fullmatch
_SENTENCE = re.compile(r"\S+\s+\S.*[.!?…]\W*|(?:\S+\s+){6}.*", re.DOTALL).fullmatch


@dataclass(frozen=True)
class Header:
    line: int  # from 0. For a table without a header, it is the line above the first row.
    delimiter: str
    names: list[str]
    is_spaced: bool  # whether a space follows each delimiter
    is_quoted: bool

    @property
    def filled(self) -> int:
        return sum(bool(name.strip()) for name in self.names)

    @property
    def has_only_names(self) -> bool:
        return not any(NUMBER(name) or _SENTENCE(name) for name in self.names)

    def rows_below(self, head: list[str]) -> list[list[str]]:
        rows = csv.reader(head[self.line + 1 :], delimiter=self.delimiter, skipinitialspace=self.is_spaced)
        return [row for row in rows if any(row)]

    def columns_below(self, head: list[str]) -> list[list[str]]:
        """Return each column's cells that are not blank."""
        rows = self.rows_below(head)
        return [[row[at] for row in rows if at < len(row) and row[at].strip()] for at in range(len(self.names))]


def _header(head: list[str], line: int, delimiter: str) -> Header:
    names = next(csv.reader([head[line]], delimiter=delimiter, skipinitialspace=delimiter != " "), [])
    is_spaced = 0 < head[line].count(delimiter) == head[line].count(delimiter + " ")
    return Header(line, delimiter, names, is_spaced, head[line].startswith('"'))


def _heads_a_table(head: list[str], header: Header) -> bool:
    """Say whether a candidate header has several cells, and as many as most of the rows below it."""
    widths = Counter(map(len, header.rows_below(head)))
    return header.filled > 1 and 2 * widths[len(header.names)] > widths.total()


def _is_under_a_header(head: list[str], header: Header, candidates: list[Header]) -> bool:
    """Say whether a line is a row of a table that began above it. A title has fewer cells than its table."""
    shape = header.delimiter, len(header.names), header.is_spaced
    alike = [other for other in candidates if (other.delimiter, len(other.names), other.is_spaced) == shape]
    above = [other for other in alike if other.line < header.line and other.filled >= max(2, shape[1] - 1)]
    if not above or not header.has_only_names:
        return bool(above)
    # A line with a name above a column of numbers is not a row, whatever comes before it.
    pairs = zip(header.names, header.columns_below(head), strict=True)
    names_numbers = any(name.strip() and len(cells) > 1 and all(map(NUMBER, cells)) for name, cells in pairs)
    next_to = [other for other in above if header.line - other.line <= len(above)]
    return not names_numbers and any(other.has_only_names for other in next_to)


def _lines_with_content(head: list[str], delimiters: str) -> list[int]:
    return [number for number, line in enumerate(head) if line.strip(delimiters + ' "\n') and line[:4] != "sep="]


def _is_title(header: Header, named: list[Header]) -> bool:
    return any(other.line == header.line + 1 and other.has_only_names for other in named)


def _likeliest(head: list[str], candidates: list[Header], wanted: str, delimiters: str) -> Header:
    named = [header for header in candidates if any(same_name(name, wanted) for name in header.names)]
    named = [header for header in named if not _is_under_a_header(head, header, candidates)]
    # A title may contain the name too. A line with numbers or sentences ranks last if the next line has only names.
    if named := sorted(named, key=lambda header: not header.has_only_names and _is_title(header, named)):
        return next((header for header in named if _heads_a_table(head, header)), named[0])
    # With no such name the table must have one column. A space after each comma marks prose, not a header.
    tables = (header for header in candidates[: 5 * len(delimiters)] if not header.is_spaced)
    widest_first = max(candidates[: len(delimiters)], key=lambda header: len(header.names))
    return next((header for header in tables if _heads_a_table(head, header)), widest_first)


def _check_not_a_row(head: list[str], header: Header, wanted: str, lines: list[int], path: Path) -> None:
    """Refuse a header that seems to be a row, because that row and all above it would be lost."""
    place, columns = f"{path}, line {header.line + 1}", header.columns_below(head)
    over_numbers = [name for name, cells in zip(header.names, columns, strict=True) if all(map(NUMBER, cells))]
    is_asked_number = NUMBER(wanted) and any(same_name(name, wanted) for name in over_numbers)
    if is_asked_number or (any(map(NUMBER, over_numbers)) and any(map(_SENTENCE, header.names))):
        raise FactorizeError(
            f"{place} looks like a row of the table, not like its header. If the table has no header, add "
            f"{option('no_header', True)}. If it has one, give its line with {option('header_line')}."
        )
    if header.filled == 1 and header.line - 1 in lines:
        message = (
            f"{place} says {''.join(header.names).strip()[:40]!r}, and has text right above it. If it is the header, "
            f"add {option('header_line', header.line + 1)}. If it is a row, give the header's line instead, or add "
            f"{option('no_header', True)}."
        )
        if header.line - 2 in lines:
            raise FactorizeError(message)
        warn(message)


def find_header(head: list[str], wanted: str, delimiters: str, line: int | None, path: Path) -> Header | None:
    """Return the header on `line` (from 1), or else on the first line with a cell named `wanted`, below any title.

    Return None for a file with no content.
    """
    lines = _lines_with_content(head, delimiters)
    if line is not None and lines and line - 1 not in lines:
        raise FactorizeError(f"{path} has nothing on line {line}, so that cannot be its {option('header_line')}.")
    chosen = lines if line is None or not lines else [line - 1]
    if not (candidates := [_header(head, number, delimiter) for number in chosen for delimiter in delimiters]):
        return None
    header = _likeliest(head, candidates, wanted, delimiters)
    if line is None:
        _check_not_a_row(head, header, wanted, lines, path)
    return header


def numbered_header(head: list[str], delimiters: str) -> Header | None:
    """Return a header for a table that has none. Its columns are named 0, 1 and so on, as pandas names them."""
    if not (lines := _lines_with_content(head, delimiters)):
        return None
    above = lines[0] - 1 if head[0].startswith("sep=") else -1
    candidates = [replace(_header(head, lines[0], delimiter), line=above, is_quoted=False) for delimiter in delimiters]
    for header in candidates:
        widths = Counter(map(len, rows := header.rows_below(head)))
        [(width, count)] = widths.most_common(1)
        # A space after each delimiter marks prose, unless numbers stand before them.
        is_prose = header.is_spaced and len(delimiters) > 1 and not any(map(NUMBER, rows[0]))
        if width > 1 and 2 * count > len(rows) and not is_prose:
            return replace(header, names=[*map(str, range(max(widths)))])
    return replace(candidates[0], names=["0"], is_spaced=False)
