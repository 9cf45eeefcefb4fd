"""Read plain text. Each paragraph, or each line, is a passage."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from factorize.config import Settings
from factorize.corpus.passages import Passage
from factorize.corpus.streams import blocks_of, read_lines
from factorize.errors import FactorizeError, option, warn

_MANY_LINES, _SOME_LINES, _FEW_LINES = 100, 8, 3
_SENTENCE_END = re.compile(r"[.!?…。！？][\"'”’) ]*$")
_HEAD_CHARACTERS, _HEAD_LINES = 4096, 1000


def _hint_at_lines(path: Path, line: int, text: str) -> None:
    warn(
        f"{path}: the {text.count(chr(10)) + 1:,} lines from line {line:,} are read as one passage, since no blank "
        f"line separates them. If each line is a passage, use {option('split', 'line')}. If the file is a table, give "
        f"its {option('format')}."
    )


def _ends_sentences(lines: list[str]) -> bool:
    """Say whether most of some lines end a sentence, which the lines of a wrapped paragraph seldom do."""
    return len(lines) >= _SOME_LINES and sum(bool(_SENTENCE_END.search(line[-20:])) for line in lines) >= 0.7 * len(
        lines
    )


def _is_list_of_sentences(lines: list[str]) -> bool:
    """Say whether a file's first lines are each a passage: they end sentences, and no blank line separates them."""
    filled = [number for number, line in enumerate(lines) if not line.isspace()]
    return _ends_sentences([lines[number] for number in filled]) and filled[-1] - filled[0] < len(filled)


def _paragraphs(path: Path, lines: Iterator[str], is_asked: bool) -> Iterator[tuple[int, str]]:
    count, is_hinted = 0, is_asked
    for line, text in blocks_of(lines, path):
        if not is_hinted and (is_hinted := text.count("\n") + 1 >= _MANY_LINES or _ends_sentences(text.split("\n"))):
            _hint_at_lines(path, line, text)
        count += 1
        yield line, text
    if count == 1 and not is_hinted and text.count("\n") + 1 >= _FEW_LINES:
        _hint_at_lines(path, line, text)


def _check_table_options(path: Path, start: str, settings: Settings) -> None:
    """Refuse or warn if table options are given for plain text, since a table's raw rows may become the corpus."""
    given = [name for name in ("text_column", "id_column", "delimiter", "no_header") if getattr(settings, name)]
    if not given or settings.format == "text":
        return
    message = f"{path} is read as plain text, which has no use for {option(given[0])}. "
    marks = [column.split(".")[0] for column in (settings.text_column, settings.id_column) if column]
    first = start[:_HEAD_CHARACTERS].partition("\n")[0].casefold()
    is_named = any(
        re.search(rf"(?:^|[\",;|\t]) ?{re.escape(mark.casefold())} ?(?:$|[\",;|\t])", first) for mark in marks
    )
    if is_named or settings.no_header or (settings.delimiter and settings.delimiter in first):
        raise FactorizeError(message + f"Set {option('format')} to its format, such as csv or jsonl.")
    warn(message + f"If it is a table, give its {option('format')}.")


def read_text(path: Path, settings: Settings) -> Iterator[Passage]:
    lines, split = read_lines(path, settings.encoding), settings.split
    if split == "auto":
        head = list(islice(lines, _HEAD_LINES))
        lines, split = chain(head, lines), "line" if _is_list_of_sentences(head) else "paragraph"
    blocks = _paragraphs(path, lines, is_asked=settings.split == "paragraph")
    if split == "line":
        blocks = ((number, line.removesuffix("\n")) for number, line in enumerate(lines, 1) if not line.isspace())
    origin = f"plain text, a passage a {split}"
    for row, (line, text) in enumerate(blocks):
        if row == 0:
            _check_table_options(path, text, settings)
        yield Passage(text, str(path), row, line, origin=origin, is_paragraph=split == "paragraph")
