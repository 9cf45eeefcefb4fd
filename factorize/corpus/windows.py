"""Cutting passages into windows that fit the model.

A window is a slice of its passage, and its tokens are those of that slice alone. So tokenizing a stored
window's text again gives the stored tokens, also where a leading space would change a word's token.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from factorize.corpus.framed import KEPT, ROLE, Framed, Ids
from factorize.corpus.passages import Passage
from factorize.errors import FactorizeError, setting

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
    tokens: np.ndarray  # (tokens, 3): id, and start and end in `text`; of the tokens whose states are kept
    framed: Framed | None = None  # all that the model sees, unless that is `tokens` in the usual special ones

    @classmethod
    def of(cls, text: str, offset: int, framed: Framed) -> "Window":
        return cls(text, offset, framed.table[framed.kept, :ROLE], framed)

    @property
    def ids(self) -> Ids:
        return self.tokens[:, 0] if self.framed is None else self.framed

    def roles(self) -> list[str | None]:
        """Return each token's role. Only the tokens of a chat have one."""
        return [None] * len(self.tokens) if self.framed is None else [*map(self.framed.role_at, self.framed.kept)]

    def pieces(self) -> list[str]:
        """Return each token's text. A special token that the text does not spell is given by its name."""
        spelled = [self.text[start:end] for _, start, end in self.tokens.tolist()]
        if self.framed is None:
            return spelled
        return [self.framed.added_at(at) or piece for at, piece in zip(self.framed.kept, spelled, strict=True)]

    def around(self, token: int) -> tuple["Window", int]:
        """Return the window with all the words that can bear on one token, and that token's number in it.

        The words of every role are among them, also if a run keeps the states of one role alone.
        """
        if self.framed is None:
            return self, token
        position = self.framed.kept[token]
        wanted = ~self.framed.special | (np.arange(len(self.framed.ids)) == position)
        return Window.of(self.text, self.offset, self.framed.changed(KEPT, wanted)), int(wanted[:position].sum())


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


def end_of_window(text: str, tokens: np.ndarray, room: int) -> int:
    """Return how many of `tokens` go into a window that is cut between tokens, given more than `room` of them."""
    ends = np.maximum.accumulate(tokens[: room + 1, 2])
    return int(np.clip(np.searchsorted(ends, _cut(text, tokens, room), "right"), 1, room))


def _strip(text: str, offset: int) -> tuple[str, int]:
    trimmed = text.lstrip()
    return trimmed.rstrip(), offset + len(text) - len(trimmed)


def _split(text: str, offset: int, tokens: np.ndarray, room: int) -> list[tuple[str, int]]:
    """Two or more parts of a text whose `tokens` are too many."""
    if len(text) == 1:
        raise FactorizeError(f"The character {text!r} alone takes {len(tokens)} tokens. Raise {setting('window')}.")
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
