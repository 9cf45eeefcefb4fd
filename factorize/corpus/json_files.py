"""JSON Lines, and a JSON array of records. Both are streamed."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from factorize.config import Settings
from factorize.corpus.columns import Column
from factorize.corpus.passages import MAX_CHARACTERS, Passage, too_long
from factorize.corpus.records import from_record, with_text_column
from factorize.corpus.streams import read_parts, whole_lines
from factorize.errors import FactorizeError, first_line

_PART = 1 << 16  # characters
_SPACE = re.compile(r"[ \t\n\r]*")
_DECODER = json.JSONDecoder()


def _lines(parts: Iterator[str], path: Path) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(whole_lines(parts, path), 1):
        try:
            if not line.isspace():
                yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            raise FactorizeError(
                f"{path}, line {number:,} is not JSON ({first_line(error)}). JSON Lines has one whole object on each "
                "line."
            ) from None


class _Document:
    """JSON that is not laid out in lines, read a value at a time."""

    def __init__(self, parts: Iterator[str], path: Path) -> None:
        self._parts, self._path, self._text, self._at, self.line = parts, path, "", 0, 1

    def _read_more(self) -> bool:
        """Double what is at hand, so that a long value is not parsed again and again."""
        kept, length = [self._text[self._at :]], 0
        if len(kept[0]) > MAX_CHARACTERS:
            raise too_long(f"{self._path}, from line {self.line:,},")
        while length < max(_PART, len(kept[0])) and (part := next(self._parts, "")):
            kept.append(part)
            length += len(part)
        self._text, self._at = "".join(kept), 0
        return length > 0

    def _move_to(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def peek(self) -> str:
        """Return the next character that is not a space, or nothing at the end."""
        while True:
            self._move_to(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        if is_there := self.peek() == character:
            self._at += 1
        return is_there

    def fault(self, cause: str, lines_on: int = 0) -> FactorizeError:
        return FactorizeError(f"{self._path}, line {self.line + lines_on:,} is not JSON ({cause}). Mend it there.")

    def value(self) -> tuple[int, Any]:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                lines_on = self._text.count("\n", self._at, error.pos)
                may_be_cut = error.pos > len(self._text) - 12 or error.msg.startswith("Unterminated string")
                if not (may_be_cut and self._read_more()):
                    raise self.fault(error.msg, lines_on) from None
            except (ValueError, RecursionError) as error:
                raise self.fault(first_line(error)) from None
            else:
                line = self.line
                self._move_to(end)
                return line, value

    def records(self) -> Iterator[tuple[int, Any]]:
        """Yield the items of an array; or objects that follow each other, as jq prints them."""
        if not self.skip("["):
            while self.peek():
                yield self.value()
            return
        while not self.skip("]"):
            yield self.value()
            if not self.skip(",") and self.peek() != "]":
                raise self.fault("a comma or the end of the array is missing")
        if self.peek():
            raise self.fault("something follows the array")


def _records(path: Path, encoding: str) -> tuple[str, Iterator[tuple[int, Any]]]:
    """Return the file's layout, and each record with the line that it starts on."""
    parts, blank, first = read_parts(path, encoding, _PART), 0, ""
    while (first := next(parts, "")).isspace():
        blank += first.endswith("\n")
    parts = chain(("\n" for _ in range(blank)), [first] * bool(first), parts)
    if first.lstrip().startswith("[") or first.strip() == "{":
        return "JSON", _Document(parts, path).records()
    return "JSON Lines", _lines(parts, path)


def _refuse_wrapped(record: dict[str, Any], error: FactorizeError) -> FactorizeError:
    lists = (name for name, value in record.items() if isinstance(value, list) and value and isinstance(value[0], dict))
    if (name := next(lists, None)) is None:
        return error
    return FactorizeError(f"{error} If the records are the items of {name[:40]!r}, save that list alone.")


def read_json(path: Path, settings: Settings, beside: Sequence[Column] = ()) -> Iterator[Passage]:
    layout, records = _records(path, settings.encoding)
    for row, (line, record) in enumerate(records):
        passage = Passage("", str(path), row, line, origin=layout)
        if isinstance(record, str | list | None):  # a bare text, or a bare chat
            if settings.id_column and record is not None:
                raise FactorizeError(f"{passage.place} is not an object, so it has no --id-column.")
            yield passage.holding(record, {})
        elif isinstance(record, dict):
            if set(record) >= {"role", "content"} and "text" not in record and settings.text_column is None:
                raise FactorizeError(
                    f'{passage.place} is one message of a chat. Put each chat in an object, as {{"messages": [...]}}; '
                    "or read each message as plain text, with --text-column content."
                )
            try:
                # The first record decides, so that a later one's lone id is not its text.
                settings = with_text_column(settings, list(record), passage.place, beside)
                passage = Passage("", str(path), row, line, origin=f"{layout}, field {settings.text_column!r}")
                passage = from_record(passage, record, settings, beside)
            except FactorizeError as error:
                raise (error if row else _refuse_wrapped(record, error)) from None
            yield passage
        else:
            raise FactorizeError(f"{passage.place} is not an object or a string. Each record must be one of those.")
