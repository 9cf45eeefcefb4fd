"""Read plain text. Each paragraph, or each line, is a passage."""

import re
from collections.abc import Iterator
from pathlib import Path

from factorize.config import Settings
from factorize.corpus.passages import Passage
from factorize.corpus.streams import read_blocks, read_lines
from factorize.errors import FactorizeError, option, warn

_MANY_LINES, _SOME_LINES, _FEW_LINES = 100, 8, 3
_SENTENCE_LINE = re.compile(r"[.!?…。！？][\"'”’) ]*$", re.MULTILINE)
_HEAD_CHARACTERS = 4096


def _hint_at_lines(path: Path, line: int, text: str) -> None:
    warn(
        f"{path}: the {text.count(chr(10)) + 1:,} lines from line {line:,} are read as one passage, since no blank "
        f"line separates them. If each line is a passage, use {option('split', 'line')}. If the file is a table, give "
        f"its {option('format')}."
    )


def _has_passage_per_line(text: str) -> bool:
    """Say whether each line of a block seems to be a passage. A wrapped paragraph's lines seldom end a sentence."""
    lines = text.count("\n") + 1
    return lines >= _MANY_LINES or (lines >= _SOME_LINES and len(_SENTENCE_LINE.findall(text)) >= 0.7 * lines)


def _paragraphs(path: Path, settings: Settings) -> Iterator[tuple[int, str]]:
    count, is_hinted = 0, False
    for line, text in read_blocks(path, settings.encoding):
        if not is_hinted and (is_hinted := _has_passage_per_line(text)):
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
    blocks: Iterator[tuple[int, str]]
    if settings.split == "line":
        lines = enumerate(read_lines(path, settings.encoding), 1)
        blocks = ((number, line.removesuffix("\n")) for number, line in lines if not line.isspace())
    else:
        blocks = _paragraphs(path, settings)
    origin = f"plain text, a passage a {settings.split}"
    for row, (line, text) in enumerate(blocks):
        if row == 0:
            _check_table_options(path, text, settings)
        yield Passage(text, str(path), row, line, origin=origin)
