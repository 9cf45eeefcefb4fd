"""Passages, the units in which text is read, and the limit on their length."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from factorize.corpus.chats import Chat, is_chat, looks_like_a_chat, parse_cell, read_chat
from factorize.errors import FactorizeError, option, warn

# The limit for one line, field or passage. A long novel has 3 million characters.
MAX_CHARACTERS = 50_000_000

MESSAGE_GAP = "\n\n"
_SURROGATE = re.compile("[\ud800-\udfff]")


def plain_value(item: Any) -> Any:
    """Convert an Arrow scalar to a Python value, and pandas' missing values (NaN and NA) to None."""
    item = item.as_py() if hasattr(item, "as_py") else item
    return None if (isinstance(item, float) and math.isnan(item)) or type(item).__name__ == "NAType" else item


@dataclass(frozen=True)
class Passage:
    text: str
    file: str | None  # None for text given from Python
    row: int  # its number in its file, from 0
    line: int | None = None  # the line on which it starts, from 1
    id: str | int | None = None
    continues: bool = False  # whether it belongs to the same document as the passage before
    chat: Chat | None = None  # `text` is then the chat as JSON, since only a model's template can render it
    index: str | int | None = None  # its label in the pandas frame that it comes from
    origin: str = "strings"  # how its file was read, in a few words
    cells: tuple[Any, ...] = ()  # its values in the other columns that were asked for
    is_paragraph: bool = False  # whether it is a part of running text, and not a record of its own
    record: Any = field(default=None, compare=False)  # its whole row as a dict, if that was asked for
    vector: Any = field(default=None, compare=False)  # the embedding that the user gave for it, as an array

    @property
    def place(self) -> str:
        """Describe where the passage is, for a message."""
        if self.file is None:
            return f"item {self.row:,} of texts"
        return f"{self.file}, " + (f"row {self.row:,}" if self.line is None else f"line {self.line:,}")

    @property
    def words(self) -> str:
        """The passage as plain text. A chat's messages stand one after the other, with a blank line between them."""
        return MESSAGE_GAP.join(self.chat.texts) if self.chat else self.text

    def holding(self, value: Any, record: Mapping[Any, Any], column: str = "text") -> "Passage":
        """Return this passage with the text or the chat that a cell of a `record` holds.

        A table may hold a chat as a string. In a column named `text`, such a string stays text.
        """
        value = plain_value(value)
        if isinstance(value, str) and column.strip().casefold() != "text" and looks_like_a_chat(value):
            value = parse_cell(value, "the chat", self.place)
        if is_chat(value):
            chat = read_chat(value, record, self.place)
            return replace(self, text=chat.as_json(), chat=chat) if chat.messages else self
        if not isinstance(value, str | None):
            if self.file is None:
                raise FactorizeError(f"texts must hold strings; item {self.row:,} is of type {type(value).__name__}.")
            cure = f"Give a record for each text, or choose a column of strings with {option('text_column')}."
            raise FactorizeError(f"{self.place}: the text is of type {type(value).__name__}, not a string. {cure}")
        if len(value or "") > MAX_CHARACTERS:
            raise too_long(f"{self.place},")
        return replace(self, text=value or "")


def too_long(where: str) -> FactorizeError:
    return FactorizeError(
        f"{where} has a line or passage of more than {MAX_CHARACTERS:,} characters. Break it up with blank lines or, "
        f"if each line is a passage, use {option('split', 'line')}."
    )


def valid_text(text: str) -> str:
    """Replace each lone surrogate with U+FFFD, keeping the offsets. JSON allows them, but tokenizers do not."""
    text, replaced = (text, 0) if text.isascii() else _SURROGATE.subn("\ufffd", text)
    if replaced:
        warn("Some text holds half of a surrogate pair, as a cut-off emoji leaves. It is read as U+FFFD.")
    return text
