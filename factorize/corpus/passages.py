"""Passages, the unit in which text comes in, and the limits on them."""

import re
from dataclasses import dataclass

from factorize.errors import FactorizeError, warn

# Of one line, field or passage. A long novel has 3 million.
MAX_CHARACTERS = 50_000_000

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Passage:
    text: str
    file: str | None  # None for text given from Python
    row: int  # its number in its file, from 0
    line: int | None = None  # on which it starts, from 1
    id: str | int | None = None
    continues: bool = False  # whether it belongs to the same document as the passage before


def too_long(where: str) -> FactorizeError:
    return FactorizeError(
        f"{where} has a line or passage of more than {MAX_CHARACTERS:,} characters. "
        "Break it up with blank lines or, if each line is a passage, use --split line."
    )


def valid_text(text: str) -> str:
    """`text`, with U+FFFD for each lone surrogate: JSON allows them, and tokenizers do not. Offsets stay."""
    text, replaced = (text, 0) if text.isascii() else _SURROGATE.subn("\ufffd", text)
    if replaced:
        warn("Some text holds half of a surrogate pair, as a cut-off emoji leaves. It is read as U+FFFD.")
    return text
