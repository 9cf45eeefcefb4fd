"""Split a table's lines into rows of cells.

Many programs write TSV with no quoting at all, so that a cell may open with a quotation. Others quote a cell that
holds a tab or a line break. Each row is read in the way that fits the table, and where both fit, the file is refused.
"""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from factorize.corpus.headers import NUMBER, Header
from factorize.errors import FactorizeError, option, warn

_EVIDENCE_LINES, _EVIDENCE_CHARACTERS = 1000, 10_000  # how much is searched for a sign of how the file was written
# The first matches a cell that no writer with quoting would produce, and the second one that only such a writer would.
_BARE_QUOTE = re.compile(r'(?:^|\t)"[^"\t]*"[^"\t\n]')
_DOUBLED_QUOTE = re.compile(r'(?:^|\t)"[^"\t]*""[^"\t]+""[^\t]*"(?:\t|$)')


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

    def _next_line(self) -> str:
        return self._waiting.popleft() if self._waiting else next(self._lines, "")

    def _note_signs(self, line: str) -> None:
        start = line[:_EVIDENCE_CHARACTERS]
        self._signs |= {sign for sign, cell in (("none", _BARE_QUOTE), ("csv", _DOUBLED_QUOTE)) if cell.search(start)}

    def _quoted(self, taken: list[str]) -> list[str]:
        """Parse the row that starts on the single line in `taken`, and append its further lines to `taken`."""

        def more() -> Iterator[str]:
            while line := self._next_line():
                taken.append(line)
                yield line

        header, lines = self._header, chain(taken[:1], more())
        return next(csv.reader(lines, delimiter=header.delimiter, strict=True, skipinitialspace=header.is_spaced))

    def _fits_as_quoted(self, row: list[str], taken: list[str], number: int) -> bool:
        width = len(self._header.names)
        if len(row) != width and taken[0].count("\t") == width - 1:
            return False
        if not _are_rows(taken, self._header):
            return True
        if len(self._signs) != 1:
            self._waiting += islice(self._lines, max(0, _EVIDENCE_LINES - len(self._waiting)))
            for line in self._waiting:
                self._note_signs(line)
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
        if self._quoting == "none":
            return bare, 1
        if self._is_undecided and '"' in line:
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
            if not self._is_undecided or self._fits_as_quoted(row, taken, number):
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
            # A table of one column has no delimiter, so its writer had no reason to quote a comma.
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
