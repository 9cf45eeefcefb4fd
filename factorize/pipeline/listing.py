"""Gathering top lists, importance and counts from shards of codes, and writing the files that hold them.

Each factor has two lists, both kept as min-heaps. One has the largest activations of all tokens, for the importance.
The other has the top contexts: the best token of each of the best windows, with ties going to the lower token number.
Both are exact, neither depends on the order of the windows, and their memory does not grow.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numba import njit
from scipy.sparse import csr_matrix

from factorize.corpus.terms import MOST_CHARACTERS, telling_words
from factorize.corpus.words import word_around
from factorize.ranks import Ranks
from factorize.store.arrays import bounds_of
from factorize.store.codes import CodeShard
from factorize.store.factors import FACTORS, FactorTable, TopList
from factorize.store.layout import Layout, layer_name
from factorize.store.text import TextShard, visit_tokens
from factorize.store.writer import Writer

_NO_TOKEN = -1


@njit(nogil=True, cache=True, inline="always")
def _weaker(activation: float, token: int, other_activation: float, other_token: int) -> bool:
    return activation < other_activation or (activation == other_activation and token > other_token)


@njit(nogil=True, cache=True, _nrt=False)
def _replace_context(activations: Any, tokens: Any, activation: float, token: int) -> None:
    at, child = 0, 1
    while child < len(tokens):
        if child + 1 < len(tokens) and _weaker(
            activations[child + 1], tokens[child + 1], activations[child], tokens[child]
        ):
            child += 1
        if not _weaker(activations[child], tokens[child], activation, token):
            break
        activations[at], tokens[at] = activations[child], tokens[child]
        at, child = child, 2 * child + 1
    activations[at], tokens[at] = activation, token


@njit(nogil=True, cache=True, _nrt=False)
def _replace_largest(largest: Any, activation: float) -> None:
    at, child = 0, 1
    while child < len(largest):
        if child + 1 < len(largest) and largest[child + 1] < largest[child]:
            child += 1
        if largest[child] >= activation:
            break
        largest[at] = largest[child]
        at, child = child, 2 * child + 1
    largest[at] = activation


@njit(nogil=True, cache=True)
def _add(heaps: Any, codes: Any, window_bounds: Any, first_token: int, ignored: Any) -> np.ndarray:
    largest, activations, tokens = heaps
    row_bounds, factors, values = codes
    # The heaps' minima are copied into compact arrays, so that the usual rejection does not touch a heap.
    least_largest, least_context = largest[:, 0].copy(), activations[:, 0].copy()
    best, best_token = np.zeros(len(tokens), np.float32), np.zeros(len(tokens), np.int64)
    contenders = np.zeros(len(tokens), np.int64)
    entered = np.zeros(len(window_bounds) - 1, np.bool_)
    for window in range(len(entered)):
        count = 0
        for row in range(window_bounds[window], window_bounds[window + 1]):
            if ignored[row]:
                continue
            for entry in range(row_bounds[row], row_bounds[row + 1]):
                factor, value = factors[entry], values[entry]
                if value > least_largest[factor]:
                    _replace_largest(largest[factor], value)
                    least_largest[factor] = largest[factor, 0]
                    entered[window] = True
                if value >= least_context[factor] and value > best[factor]:
                    if best[factor] == 0:
                        contenders[count] = factor
                        count += 1
                    best[factor], best_token[factor] = value, first_token + row
        for factor in contenders[:count]:
            if _weaker(activations[factor, 0], tokens[factor, 0], best[factor], best_token[factor]):
                _replace_context(activations[factor], tokens[factor], best[factor], best_token[factor])
                least_context[factor] = activations[factor, 0]
                entered[window] = True
            best[factor] = 0
    return entered


class TopLists:
    """The top lists of all factors at one layer."""

    def __init__(self, factors: int, contexts: int, importance_k: int) -> None:
        self._largest = np.zeros((factors, importance_k), np.float32)
        self._activations = np.zeros((factors, contexts), np.float32)
        self._tokens = np.full((factors, contexts), _NO_TOKEN, np.int64)

    def add(self, codes: csr_matrix, window_bounds: np.ndarray, first_token: int, ignored: np.ndarray) -> np.ndarray:
        """Add whole windows. The rows of `codes` are the tokens from `first_token` on, and `ignored` ones are skipped.

        Return a mask of the windows that entered a list. Leaving the others out would change nothing, now or later.
        """
        heaps = (self._largest, self._activations, self._tokens)
        return _add(heaps, (codes.indptr, codes.indices, codes.data), window_bounds, first_token, ignored)

    def merge(self, other: "TopLists") -> None:
        """Merge in lists that were made from other windows. The results are sorted, so they are valid heaps."""
        self._largest = np.sort(np.hstack([self._largest, other._largest]))[:, self._largest.shape[1] :].copy()
        tokens = np.hstack([self._tokens, other._tokens])
        activations = np.hstack([self._activations, other._activations])
        order = np.lexsort((-tokens, activations))[:, self._tokens.shape[1] :]
        self._tokens = np.take_along_axis(tokens, order, 1)
        self._activations = np.take_along_axis(activations, order, 1)

    def importance(self) -> np.ndarray:
        """Return each factor's importance (factors,): the mean of its K largest activations, zeros included."""
        return np.sort(self._largest).mean(axis=1, dtype=np.float64).astype(np.float32)

    def contexts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return tokens and activations (factors, contexts), best first. A short list is padded with the token -1."""
        order = np.lexsort((self._tokens, -self._activations))
        return np.take_along_axis(self._tokens, order, 1), np.take_along_axis(self._activations, order, 1)


def keep_windows(shard: CodeShard, lengths: np.ndarray, kept: np.ndarray) -> CodeShard:
    """Return the shard with empty codes for all windows except those in the mask `kept` (layers, windows)."""

    def emptied(codes: csr_matrix, rows: np.ndarray) -> csr_matrix:
        counts = np.diff(codes.indptr)
        entries = np.repeat(rows, counts)
        return csr_matrix((codes.data[entries], codes.indices[entries], bounds_of(counts * rows)), codes.shape)

    return replace(shard, codes=list(map(emptied, shard.codes, np.repeat(kept, lengths, axis=1))))


@dataclass
class CodeCounts:
    fired: np.ndarray  # (layers, factors)
    outliers: np.ndarray  # (layers,)
    present: np.ndarray  # (layers, factors)
    missed: int = 0
    worst: float = 0.0

    @classmethod
    def of(cls, shard: CodeShard) -> "CodeCounts":
        outliers = shard.outliers.sum(axis=1)
        return cls(shard.fired, outliers, shard.present, int(shard.missed.sum()), float(shard.worst.max()))

    def add(self, other: "CodeCounts") -> None:
        self.fired += other.fired
        self.outliers += other.outliers
        self.present += other.present
        self.missed += other.missed
        self.worst = max(self.worst, other.worst)


def _distinct(tokens: Sequence[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate([np.unique(layer[layer >= 0]) for layer in tokens]))


def _words_of_tokens(
    read_shard: Callable[[int], TextShard],
    layout: Layout,
    tokens: Sequence[np.ndarray],
    words: dict[tuple[str, str], int],
) -> Iterator[np.ndarray]:
    """Yield for each layer's top `tokens` the numbers of their words and pieces, and add those to `words`."""
    numbers = np.full(len(distinct := _distinct(tokens)) + 1, -1, np.int32)  # the first is for the padding token, -1
    for place, text, window, start, end in visit_tokens(read_shard, layout, distinct):
        _, added = text.about(window, int(distinct[place]))
        word = (added, added) if added else word_around(text.text(window), start, end)
        numbers[place + 1] = words.setdefault(word, len(words))
    return (numbers[np.searchsorted(distinct, layer, "right")] for layer in tokens)


def _words_of_units(
    read_shard: Callable[[int], TextShard],
    layout: Layout,
    tokens: Sequence[np.ndarray],
    words: dict[tuple[str, str], int],
) -> Iterator[np.ndarray]:
    """Do the same for sentences or passages. The word of each is one that tells its factor's contexts from others."""
    visits = visit_tokens(read_shard, layout, _distinct(tokens))
    texts = {window: shard.text(window)[:MOST_CHARACTERS] for _, shard, window, _, _ in visits}
    for layer in tokens:
        numbers = np.full(layer.shape, -1, np.int32)
        for row, own in zip(
            numbers, telling_words([[texts[at] for at in row if at >= 0] for row in layer.tolist()]), strict=True
        ):
            row[: len(own)] = [words.setdefault((word, word), len(words)) for word in own]
        yield numbers


class Listing:
    """The top lists of all layers. They leave out outliers, whose activations are far above those of other states."""

    def __init__(self, layout: Layout, layers: int, factors: int, contexts: int, importance_k: int) -> None:
        self._layout = layout
        self.lists = [TopLists(factors, contexts, importance_k) for _ in range(layers)]
        self.totals = CodeCounts(
            np.zeros((layers, factors), np.int64), np.zeros(layers, np.int64), np.zeros((layers, factors), np.int64)
        )

    def add(self, number: int, shard: CodeShard) -> np.ndarray:
        """Add a shard, and return a mask (layers, windows) of its windows that entered a list."""
        self.totals.add(CodeCounts.of(shard))
        bounds = bounds_of(self._layout.lengths[self._layout.windows_of(number)])
        layers = zip(self.lists, shard.codes, shard.outliers, strict=True)
        first = self._layout.first_token(number)
        return np.stack([lists.add(codes, bounds, first, outliers) for lists, codes, outliers in layers])

    def merge(self, ranks: Ranks) -> None:
        """Merge all ranks' lists into the leader's, one layer at a time to limit memory. All ranks must call this."""
        for totals in ranks.gather(self.totals)[1:]:
            self.totals.add(totals)
        for lists in self.lists:
            for other in ranks.gather(lists)[1:]:
                lists.merge(other)

    def listed_windows(self) -> np.ndarray:
        """Return a mask (layers, windows) of the windows that hold a top context."""
        listed = np.zeros((len(self.lists), len(self._layout.lengths)), bool)
        for mask, lists in zip(listed, self.lists, strict=True):
            tokens, _ = lists.contexts()
            mask[self._layout.window_of(tokens[tokens >= 0])] = True
        return listed

    def write(self, writer: Writer) -> list[str]:
        """Write the top lists and the table of factors, and return the names of the files."""
        tokens, activations = zip(*(lists.contexts() for lists in self.lists), strict=True)
        words: dict[tuple[str, str], int] = {}
        find_words = _words_of_tokens if writer.folder.unit == "token" else _words_of_units
        numbers = find_words(partial(TextShard, writer.folder, self._layout), self._layout, tokens, words)
        names = [layer_name("top", layer) for layer in writer.folder.layers]
        for name, layer, values, own in zip(names, tokens, activations, numbers, strict=True):
            writer.put(name, TopList(layer, values, own).arrays())
        importance = np.stack([lists.importance() for lists in self.lists], axis=1)
        writer.put(FACTORS, FactorTable(importance, self.totals.fired.T, self.totals.present.T).arrays(list(words)))
        return [*names, FACTORS]
