"""Users' text for the terminal: never markup or control codes, and cut to fit round its token."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len
from rich.text import Text

from factorize.corpus.words import trim

if TYPE_CHECKING:
    from factorize.model.prompts import Seen

_SEEN_AT_AN_END = 30  # tokens

TOKEN_STYLE = "bold black on yellow"
_BARS = "▁▂▃▄▅▆▇█"
# Control codes, and the marks that reorder the text which follows them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Replace the characters that a terminal would act on. The length stays the same, so offsets still hold."""
    return _UNSAFE.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def seen_line(seen: "Seen") -> str:
    """Say which tokens a model saw. Of a long input, the start and the end are shown."""
    pieces = [printable(piece.replace("\n", "↵").replace(" ", "␣")) for piece in seen.pieces]
    shown = (
        pieces if len(pieces) <= 2 * _SEEN_AT_AN_END else [*pieces[:_SEEN_AT_AN_END], "…", *pieces[-_SEEN_AT_AN_END:]]
    )
    return f"The model saw {len(pieces):,} tokens: {' '.join(shown)}"


def seen_text(seen: "Seen") -> Text:
    return Text(seen_line(seen), "dim")


def words_text(words: Sequence[str], pieces: Sequence[str]) -> Text:
    """Return a factor's top words. If it fires on a part of a word, brackets show which, as in `Nish[ap]ur`."""
    shown = []
    for word, piece in zip(words, pieces, strict=True):
        before, _, after = word.partition(piece) if piece else ("", "", word)
        marked = Text.assemble((f"{printable(before)}[", "dim"), printable(piece), (f"]{printable(after)}", "dim"))
        shown.append(Text(repr(word)) if not word.strip() else Text(printable(word)) if word == piece else marked)
    return Text(" ").join(shown)


def sparkline(values: Sequence[float]) -> Text:
    """Scaled to its own peak, which stands out."""
    peak = max(values)
    line = Text("".join(_BARS[round(value / peak * 7)] if value > 0 else "·" for value in values), style="cyan")
    if peak > 0:
        line.stylize("bold magenta", values.index(peak), values.index(peak) + 1)
    return line


def shortened(text: str, cells: int) -> str:
    """Return the start of `text`, ending in an ellipsis if it does not fit."""
    if cell_len(text) <= cells:
        return text
    text = text[:cells]
    while text and cell_len(text) >= cells:
        text = text[:-1]
    return text + "…" * (cells > 0)


def in_context(text: str, start: int, end: int, cells: int, coloured: bool) -> Text:
    """Return one line with the token at a fixed column, so that the tokens of a list stand under each other."""
    text = printable(text)
    if (start, end) == (0, len(text)) and (" " in text or len(text) > 20):  # It is a whole sentence or passage.
        return Text(shortened(text, cells), no_wrap=True, overflow="crop")
    start, end = trim(text, start, end)
    token = shortened(text[start:end] or " ", max(cells // 2, 1))
    token = token if coloured else f"[{token}]"
    column = max(0, (cells - 6) * 11 // 20)
    before = shortened(text[:start][::-1], column)[::-1]
    after = shortened(text[end:], cells - column - cell_len(token))
    return Text.assemble(
        " " * (column - cell_len(before)), before, (token, TOKEN_STYLE), after, no_wrap=True, overflow="crop"
    )


def spreadsheet_cell(value: Any) -> Any:
    """Put an apostrophe before text that starts like a formula, so that a spreadsheet does not run it."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
