"""Cut passages into windows that fit the model.

A window is a slice of its passage, and its tokens are those of that slice alone. So tokenizing a stored
window's text again gives the stored tokens, also where a leading space would change a word's token.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from factorize.corpus.framed import KEPT, ROLE, Framed, Ids, UnitText, frame
from factorize.corpus.passages import Passage
from factorize.errors import FactorizeError, setting

# A function that returns an array (tokens, 3) of id, start and end for each text.
Tokenize = Callable[[list[str]], list[np.ndarray]]

_BATCH_CHARACTERS = 500_000
_SENTENCE_END = re.compile(r"(?:[.!?…][\"'”’)\]]*(?=\s+[^\sa-z])|[。！？]|\n(?=\s*\n))")
_ABBREVIATION = re.compile(r"\b(?:[A-Z]|Mr|Mrs|Ms|Dr|St|No|vs|e\.g|i\.e)\.$")
_UNIT_TABLE = frame(np.zeros((1, 1), np.int32), [], []).table
_WORD_END = re.compile(r"\S(?=\s)")


@dataclass(frozen=True)
class Window:
    text: str
    offset: int  # where `text` starts in its passage
    tokens: np.ndarray  # (tokens, 3): the id, start and end in `text` of each token whose state is kept
    framed: Framed | None = None  # the model's input, unless that is `tokens` with the usual special tokens
    is_unit: bool = False  # whether it is a sentence or a passage with one state. Its only "token" spans all of it.

    @classmethod
    def of_unit(cls, text: str, offset: int, role: str | None = None) -> "Window":
        tokens = np.array([[0, 0, len(text)]], np.int32)
        framed = Framed(frame(tokens, [], []).changed(ROLE, np.zeros(1)).table, (role,)) if role else None
        return cls(text, offset, tokens, framed, is_unit=True)

    @classmethod
    def of(cls, text: str, offset: int, framed: Framed) -> "Window":
        return cls(text, offset, framed.table[framed.kept, :ROLE], framed)

    @property
    def ids(self) -> Ids:
        if self.is_unit:
            return UnitText(_UNIT_TABLE, text=self.text)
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
        """Return the window with every token kept that can affect one token, and that token's index in it.

        The tokens of all roles are included, even if the run keeps the states of only one role.
        """
        if self.framed is None or self.is_unit:
            return self, token
        position = self.framed.kept[token]
        wanted = ~self.framed.special | (np.arange(len(self.framed.ids)) == position)
        return Window.of(self.text, self.offset, self.framed.changed(KEPT, wanted)), int(wanted[:position].sum())


def _cut(text: str, tokens: np.ndarray, limit: int) -> int:
    """Return the offset in `text` at which to end a window that starts at `tokens[0]`. Over `limit` tokens remain."""
    first, cut_before = int(tokens[0, 1]), int(tokens[limit, 1])
    near = max(first, int(tokens[limit // 2, 1]) - 1)
    # The patterns look ahead past `cut_before`, at what follows the cut.
    ends = [
        match.end()
        for match in _SENTENCE_END.finditer(text, near, cut_before + 8)
        if match.end() <= cut_before and not _ABBREVIATION.search(text, max(0, match.end() - 5), match.end())
    ] or [match.end() for match in _WORD_END.finditer(text, first, cut_before + 1)]
    return max(ends[-1] if ends else cut_before, first + 1)


def end_of_window(text: str, tokens: np.ndarray, limit: int) -> int:
    """Return how many of `tokens` go into the next window, cut between tokens. There must be more than `limit`."""
    ends = np.maximum.accumulate(tokens[: limit + 1, 2])
    return int(np.clip(np.searchsorted(ends, _cut(text, tokens, limit), "right"), 1, limit))


def _strip(text: str, offset: int) -> tuple[str, int]:
    trimmed = text.lstrip()
    return trimmed.rstrip(), offset + len(text) - len(trimmed)


def _split(text: str, offset: int, tokens: np.ndarray, limit: int) -> list[tuple[str, int]]:
    """Split a text that has too many tokens into two or more parts, each with its offset."""
    if len(text) == 1:
        raise FactorizeError(f"The character {text!r} alone takes {len(tokens)} tokens. Raise {setting('window')}.")
    cuts, first = [0], 0
    ends = np.maximum.accumulate(tokens[:, 2])
    while len(tokens) - first > limit:
        cut = min(max(_cut(text, tokens[first:], limit), cuts[-1] + 1), len(text) - 1)
        if cut == cuts[-1]:
            break
        cuts.append(cut)
        first = int(np.searchsorted(ends, cut, "right"))
    return [_strip(text[start:end], offset + start) for start, end in zip(cuts, [*cuts[1:], None], strict=True)]


def cut_texts(texts: list[str], tokenize: Tokenize, limit: int) -> list[list[Window]]:
    """Return each text's windows, which have 1 to `limit` tokens."""
    windows: list[list[Window]] = [[] for _ in texts]
    parts = [(number, *_strip(text, 0)) for number, text in enumerate(texts)]
    while parts:
        longer = []
        for (number, text, offset), tokens in zip(parts, tokenize([part[1] for part in parts]), strict=True):
            if len(tokens) > limit:
                longer += [(number, *part) for part in _split(text, offset, tokens, limit)]
            elif text and len(tokens):
                windows[number].append(Window(text, offset, tokens))
        parts = longer
    return [sorted(found, key=lambda window: window.offset) for found in windows]


def _cut_huge(text: str, tokenize: Tokenize, limit: int) -> Iterator[Window]:
    """Cut a very long text piece by piece, since a tokenizer needs hundreds of bytes of memory per character."""
    start = 0
    while start < len(text):
        end = start + _BATCH_CHARACTERS
        [windows] = cut_texts([text[start:end]], tokenize, limit)
        if end < len(text) and windows and windows[-1].offset > 0:
            end = start + windows.pop().offset
        yield from (Window(window.text, start + window.offset, window.tokens) for window in windows)
        start = end


def cut_passages(
    passages: Iterable[Passage], tokenize: Tokenize, limit: int
) -> Iterator[tuple[Passage, Iterable[Window]]]:
    """Yield each passage with its windows. Passages are tokenized in batches."""
    batch: list[Passage] = []
    size = 0

    def flush() -> Iterator[tuple[Passage, Iterable[Window]]]:
        yield from zip(batch, cut_texts([passage.text for passage in batch], tokenize, limit), strict=True)
        batch.clear()

    for passage in passages:
        size += len(passage.text)
        if size > _BATCH_CHARACTERS:
            yield from flush()
            size = len(passage.text)
        if size > _BATCH_CHARACTERS:
            yield passage, _cut_huge(passage.text, tokenize, limit)
        else:
            batch.append(passage)
    yield from flush()
