"""Cutting passages into windows that fit the model.

A window is a slice of its passage, and its tokens are those of that slice alone. So tokenizing a stored
window's text again gives the stored tokens, also where a leading space would change a word's token.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from factorize.corpus.passages import Passage
from factorize.errors import FactorizeError

# Texts to one array each, of shape (tokens, 3): id, start, end.
Tokenize = Callable[[list[str]], list[np.ndarray]]

_BATCH_CHARACTERS = 500_000
_SENTENCE_END = re.compile(r"(?:[.!?…][\"'”’)\]]*(?=\s+[^\sa-z])|[。！？]|\n(?=\s*\n))")
_ABBREVIATION = re.compile(r"\b(?:[A-Z]|Mr|Mrs|Ms|Dr|St|No|vs|e\.g|i\.e)\.$")
_WORD_END = re.compile(r"\S(?=\s)")


@dataclass(frozen=True)
class Window:
    text: str
    offset: int  # of `text` in its passage
    tokens: np.ndarray  # (tokens, 3): id, and start and end in `text`


def _cut(text: str, tokens: np.ndarray, room: int) -> int:
    """Where to end a window that starts at `tokens[0]`, given more than `room` tokens."""
    first, limit = int(tokens[0, 1]), int(tokens[room, 1])
    near = max(first, int(tokens[room // 2, 1]) - 1)
    # The patterns look ahead past `limit`, at what follows the cut.
    ends = [
        match.end()
        for match in _SENTENCE_END.finditer(text, near, limit + 8)
        if match.end() <= limit and not _ABBREVIATION.search(text, max(0, match.end() - 5), match.end())
    ] or [match.end() for match in _WORD_END.finditer(text, first, limit + 1)]
    return max(ends[-1] if ends else limit, first + 1)


def _strip(text: str, offset: int) -> tuple[str, int]:
    trimmed = text.lstrip()
    return trimmed.rstrip(), offset + len(text) - len(trimmed)


def _split(text: str, offset: int, tokens: np.ndarray, room: int) -> list[tuple[str, int]]:
    """Two or more parts of a text whose `tokens` are too many."""
    if len(text) == 1:
        raise FactorizeError(f"The one character {text!r} takes {len(tokens)} tokens. Raise --window.")
    cuts, first = [0], 0
    ends = np.maximum.accumulate(tokens[:, 2])
    while len(tokens) - first > room:
        cut = min(max(_cut(text, tokens[first:], room), cuts[-1] + 1), len(text) - 1)
        if cut == cuts[-1]:
            break
        cuts.append(cut)
        first = int(np.searchsorted(ends, cut, "right"))
    return [_strip(text[start:end], offset + start) for start, end in zip(cuts, [*cuts[1:], None], strict=True)]


def cut_texts(texts: list[str], tokenize: Tokenize, room: int) -> list[list[Window]]:
    """Each text's windows, of 1 to `room` tokens."""
    windows: list[list[Window]] = [[] for _ in texts]
    parts = [(number, *_strip(text, 0)) for number, text in enumerate(texts)]
    while parts:
        longer = []
        for (number, text, offset), tokens in zip(parts, tokenize([part[1] for part in parts]), strict=True):
            if len(tokens) > room:
                longer += [(number, *part) for part in _split(text, offset, tokens, room)]
            elif text and len(tokens):
                windows[number].append(Window(text, offset, tokens))
        parts = longer
    return [sorted(found, key=lambda window: window.offset) for found in windows]


def _cut_huge(text: str, tokenize: Tokenize, room: int) -> Iterator[Window]:
    """A stretch at a time, since a tokenizer takes hundreds of bytes of memory for each character."""
    start = 0
    while start < len(text):
        end = start + _BATCH_CHARACTERS
        [windows] = cut_texts([text[start:end]], tokenize, room)
        if end < len(text) and windows and windows[-1].offset > 0:
            end = start + windows.pop().offset
        yield from (Window(window.text, start + window.offset, window.tokens) for window in windows)
        start = end


def cut_passages(
    passages: Iterable[Passage], tokenize: Tokenize, room: int
) -> Iterator[tuple[Passage, Iterable[Window]]]:
    """Streams the passages, each with its windows."""
    batch: list[Passage] = []
    size = 0

    def flush() -> Iterator[tuple[Passage, Iterable[Window]]]:
        yield from zip(batch, cut_texts([passage.text for passage in batch], tokenize, room), strict=True)
        batch.clear()

    for passage in passages:
        size += len(passage.text)
        if size > _BATCH_CHARACTERS:
            yield from flush()
            size = len(passage.text)
        if size > _BATCH_CHARACTERS:
            yield passage, _cut_huge(passage.text, tokenize, room)
        else:
            batch.append(passage)
    yield from flush()
