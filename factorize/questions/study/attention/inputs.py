"""The inputs of the study of attention, and their attention: as maps, and as links between one text's tokens."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from factorize.corpus.framed import Framed
from factorize.corpus.passages import Passage
from factorize.corpus.windows import cut_passages
from factorize.corpus.words import trim
from factorize.display import Displayed
from factorize.errors import FactorizeError, option
from factorize.model.alignment import align
from factorize.model.attention import Attention, Input
from factorize.model.cutting import Cutter
from factorize.progress import counter
from factorize.questions.study.subject import Subject
from factorize.store.arrays import bounds_of

if TYPE_CHECKING:
    from factorize.model.attention import Attention
    from factorize.model.tokenizer import Tokenizer


MOST_TOKENS = 256
_FAINTEST = 0.01


def sample_pairs(subject: Subject, passages: Iterable[Passage], tokens: int) -> list[Input]:
    """Return a seeded sample of pairs of consecutive passages. The start of each passage gets half of a window."""
    tokenizer, random = subject.model.tokenizer, subject.random(4)
    between = [] if subject.model.causal else tokenizer.between
    if (half := (subject.window - subject.model.special_tokens - len(between)) // 2) < 1:
        raise FactorizeError(f"A {option('window')} of {subject.window} cannot hold two passages. Give a larger one.")
    firsts = (next(iter(windows), None) for _, windows in cut_passages(passages, tokenizer, half))
    starts = (window.tokens[:, 0] for window in firsts if window)
    kept: list[tuple[float, int, Input]] = []
    size = 0
    for number, (first, second) in enumerate(zip(starts, starts, strict=False)):
        ids = np.concatenate([first, between, second]).astype(np.int64)
        heapq.heappush(kept, (random.random(), number, Input(ids, range(len(first), len(ids) - len(second)))))
        size += len(ids)
        while size > tokens and len(kept) > 1:
            size -= len(heapq.heappop(kept)[2].ids)
    if not kept:
        cure = f"If each line is one, add {option('split', 'line')}."
        raise FactorizeError(f"{option('pairs')} needs two passages or more. {cure}")
    return [pair for _, _, pair in sorted(kept, key=lambda entry: entry[1])]


def read_maps(
    subject: Subject, attention: Attention, task: str, inputs: list[Input], layers: Sequence[int] = ()
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each input's number, its attention maps and its states at `layers`, and report the progress."""
    advance = counter(subject.report, task, sum(len(given.ids) for given in inputs))
    for number, (maps, states) in attention.maps(inputs, layers):
        yield number, maps, states
        advance(len(inputs[number].ids))


@dataclass(frozen=True)
class Worded:
    """An input, with the positions of each word's first and last piece."""

    input: Input
    first: np.ndarray
    last: np.ndarray

    def between_words(self, maps: np.ndarray, special: np.ndarray) -> np.ndarray:
        """Return the maps between words (heads, 1 + words, 1 + words). All special tokens together count as word 0.

        Attention is summed over the pieces of the target word, and averaged over the pieces of the source word.
        """
        positions = np.arange(len(special))
        pieces = np.vstack([special, (self.first[:, None] <= positions) & (positions <= self.last[:, None])])
        pieces = pieces.astype(np.float32)
        return pieces / np.maximum(pieces.sum(axis=1, keepdims=True), 1) @ maps @ pieces.T


def find_words(subject: Subject, texts: Sequence[tuple[str, Sequence[tuple[int, int]]]]) -> list[Worded]:
    """Find the pieces of each text's words. Each text must fit the model, and each word must have a token."""
    spans, before = [(text, *span) for text, words in texts for span in words], len(subject.model.tokenizer.prefix)
    starts, ends = (align(subject.model, subject.longest, spans, piece) for piece in ("first", "last"))
    found, bounds = [], bounds_of([len(words) for _, words in texts])
    for words in map(slice, bounds[:-1], bounds[1:]):
        first, last = starts.token[words] + before, ends.token[words] + before
        # A piece that two words share, as `don` in `do|n't`, is the earlier one's, unless the later has no other.
        first[1:] = np.minimum(np.maximum(first[1:], last[:-1] + 1), last[1:])
        found.append(Worded(Input(starts.windows[starts.window[words.start]]), first, last))
    return found


def most_attended(rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the candidate that gets most attention in `rows` (heads, sources, targets), or -1 if none gets any."""
    allowed = np.where(candidates, rows, 0)
    return np.where(allowed.max(axis=2) > 0, allowed.argmax(axis=2), -1)


@dataclass(frozen=True)
class HeadLinks:
    layer: int
    head: int
    links: list[tuple[int, int, float]]  # the token that attends, the one that it attends to, and how much


class Links(Displayed):
    text: str
    pieces: list[str]  # of each token, special ones included
    special: list[bool]
    heads: list[HeadLinks]


def framed_pieces(tokenizer: "Tokenizer", text: str, window: Framed) -> list[str]:
    """Return the text of each position of a window's maps, special ones included."""
    tokens = zip(window.table[:, :3].tolist(), window.special.tolist(), strict=True)
    return [tokenizer.piece(id) if special else text[slice(*trim(text, *span))] for (id, *span), special in tokens]


def drawable_window(attention: "Attention", text: str) -> Framed:
    """Return a typed text as one window. One that cannot be drawn is refused."""
    cutter = Cutter(attention.model, min(MOST_TOKENS, attention.longest)).for_typed_text()
    table = cutter.tokens(text)
    if not 0 < len(table) <= cutter.room:
        raise FactorizeError(
            f"Attention is drawn for a text of 1 to {cutter.room} tokens, and this has {len(table):,}."
        )
    return cutter.whole(text, table)


def links_of(attention: "Attention", text: str, window: Framed, heads: Sequence[int]) -> Links:
    """Return the attention of some heads in the window of a text."""
    [(_, (maps, _))] = attention.maps([Input(window)])
    found = []
    for head in heads:
        sources, targets = np.nonzero(maps[head] >= _FAINTEST)
        weights = maps[head, sources, targets].astype(float).round(4)
        links = zip(sources.tolist(), targets.tolist(), weights.tolist(), strict=True)
        found.append(HeadLinks(*attention.name(head), list(links)))
    return Links(text, framed_pieces(attention.model.tokenizer, text, window), window.special.tolist(), found)
