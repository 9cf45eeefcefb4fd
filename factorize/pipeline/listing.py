"""Gathering top lists, importance and counts from shards of codes, and writing the files that hold them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_matrix

from factorize.corpus.words import word_around
from factorize.pipeline.top_lists import TopLists
from factorize.ranks import Ranks
from factorize.store.arrays import bounds_of
from factorize.store.codes import CodeShard
from factorize.store.factors import FACTORS, FactorTable, TopList
from factorize.store.layout import Layout, layer_name
from factorize.store.text import TextShard, visit_tokens
from factorize.store.writer import Writer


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
    missed: int = 0
    worst: float = 0.0

    @classmethod
    def of(cls, shard: CodeShard) -> "CodeCounts":
        return cls(shard.fired, shard.outliers.sum(axis=1), int(shard.missed.sum()), float(shard.worst.max()))

    def add(self, other: "CodeCounts") -> None:
        self.fired += other.fired
        self.outliers += other.outliers
        self.missed += other.missed
        self.worst = max(self.worst, other.worst)


class Listing:
    """The top lists of all layers. They leave out outliers, whose activations are far above those of other states."""

    def __init__(self, layout: Layout, layers: int, factors: int, contexts: int, importance_k: int) -> None:
        self._layout = layout
        self.lists = [TopLists(factors, contexts, importance_k) for _ in range(layers)]
        self.totals = CodeCounts(np.zeros((layers, factors), np.int64), np.zeros(layers, np.int64))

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
        distinct = np.unique(np.concatenate([np.unique(layer[layer >= 0]) for layer in tokens]))
        words: dict[tuple[str, str], int] = {}
        numbers = np.full(len(distinct) + 1, -1, np.int32)  # the first entry is for the padding token, -1
        read_shard = partial(TextShard, writer.folder, self._layout)
        for place, text, window, start, end in visit_tokens(read_shard, self._layout, distinct):
            _, added = text.about(window, int(distinct[place]))
            word = (added, added) if added else word_around(text.text(window), start, end)
            numbers[place + 1] = words.setdefault(word, len(words))
        names = [layer_name("top", layer) for layer in writer.folder.layers]
        for name, layer, values in zip(names, tokens, activations, strict=True):
            writer.put(name, TopList(layer, values, numbers[np.searchsorted(distinct, layer, "right")]).arrays())
        importance = np.stack([lists.importance() for lists in self.lists], axis=1)
        writer.put(FACTORS, FactorTable(importance, self.totals.fired.T).arrays(list(words)))
        return [*names, FACTORS]
