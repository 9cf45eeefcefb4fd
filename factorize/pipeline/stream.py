"""Training batches from a model that runs meanwhile, for a corpus whose states are not stored.

The training windows are shuffled and cut into chunks. A buffer holds the states of a few chunks, and its oldest one is
replaced as training goes on. The buffer depends only on a batch's number, so a run that resumes gives the same result.
Each rank has its own windows and its own buffer.
"""

from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

import numpy as np

from factorize.config import Settings
from factorize.learning.engine import Array
from factorize.learning.tiers import Phase, batch_numbers
from factorize.pipeline.collect import state_arrays
from factorize.pipeline.masking import masked_windows
from factorize.pipeline.sampling import Batches, TrainingTokens
from factorize.ranks import Ranks
from factorize.store.arrays import Arrays, bounds_of
from factorize.store.folder import Folder
from factorize.store.layout import Layout, cut_shards, group
from factorize.store.states import bytes_per_token
from factorize.store.text import read_token_ids

if TYPE_CHECKING:
    from factorize.model.state_model import StateModel

BUFFER_BYTES, _CHUNKS = 768 << 20, 4
_SAMPLED_TOKENS, _SAMPLED_STATES = 30_000, 270_000  # The sample has at least so many of each.
_STATES_PER_DRAW = 2  # More states than this would hardly be used, so the rest of a larger corpus is left out.


def sample_tokens(layers: int) -> int:
    """Return the size of the stored sample. It serves the normalisation, the early tiers, and all that is measured."""
    return max(_SAMPLED_TOKENS, _SAMPLED_STATES // layers)


def streamed_batches(settings: Settings, phases: list[Phase]) -> list[tuple[range, int]]:
    """Return the numbers and the size of the batches that come from the stream: those that train the last tier."""
    if not phases:
        return [(range(1, (settings.steps or 0) + 1), settings.batch_size or 0)]
    return [*zip(batch_numbers(phases), (phase.batch_size for phase in phases), strict=True)][-2:]


def streamed_tokens(layout: Layout, layers: int, batches: list[tuple[range, int]]) -> int:
    draws = sum(len(numbers) * size for numbers, size in batches)
    return min(int(layout.lengths[~layout.held_out].sum()), _STATES_PER_DRAW * draws // layers + 1)


class _Buffer:
    """The states of some chunks, which are read as those of a `StateStore` are. Each chunk ends with any masks."""

    def __init__(self, chunks: list[tuple[Arrays, int]]) -> None:
        self._chunks, self.width = [arrays for arrays, _ in chunks], chunks[0][0]["states"].shape[2]
        self._bounds = bounds_of([len(arrays["ids"]) for arrays in self._chunks])
        self._is_mask = np.concatenate([np.arange(len(arrays["ids"])) >= plain for arrays, plain in chunks])

    def token_ids(self) -> np.ndarray:
        return np.concatenate([arrays["ids"] for arrays in self._chunks])

    def held_out(self) -> np.ndarray:
        """Return a mask of the tokens that are not drawn as ordinary ones."""
        return self._is_mask

    def masked_tokens(self) -> np.ndarray:
        return np.flatnonzero(self._is_mask)

    def read_packed(self, layer_indexes: np.ndarray, stored_tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        halves, exponents = np.empty((len(stored_tokens), self.width), "<f2"), np.empty(len(stored_tokens), np.int8)
        for number, rows in group(np.searchsorted(self._bounds, stored_tokens, "right") - 1):
            chunk, places = self._chunks[number], (layer_indexes[rows], stored_tokens[rows] - self._bounds[number])
            halves[rows], exponents[rows] = chunk["states"][places], chunk["exponents"][places]
        return halves, exponents


class Stream:
    """A source of batches, as `Batches` is. Those that are not among `batches` come from the `stored` sample."""

    def __init__(
        self,
        folder: Folder,
        load_model: Callable[[], "StateModel"],
        stored: Batches,
        batches: list[tuple[range, int]],
        ranks: Ranks,
    ) -> None:
        self._folder, self._layout, self._load_model, self._stored = folder, Layout.load(folder), load_model, stored
        self._settings, lengths = folder.settings("collect", "train"), self._layout.lengths
        windows = np.random.default_rng([self._settings.seed, 4]).permutation(np.flatnonzero(~self._layout.held_out))
        wanted = streamed_tokens(self._layout, len(folder.layers), batches)
        windows = windows[: 1 + np.searchsorted(np.cumsum(lengths[windows]), wanted)]
        windows = windows[ranks.rank :: ranks.size] if len(windows) >= ranks.size else windows
        chunk_tokens = BUFFER_BYTES // _CHUNKS // bytes_per_token(len(folder.layers), folder.width)
        self._windows = [
            np.sort(windows[start:end]) for start, end in pairwise(cut_shards(lengths[windows], chunk_tokens + 1))
        ]
        numbers = [number for own, _ in batches for number in own]
        drawn = bounds_of([size for own, size in batches for _ in own])
        firsts = drawn[:-1] * max(1, len(self._windows) - _CHUNKS + 1) // drawn[-1]
        self._first_chunks = dict(zip(numbers, firsts.tolist(), strict=True))  # by a batch's number
        self._chunks: dict[int, tuple[Arrays, int]] = {}

    def _chunk(self, number: int) -> tuple[Arrays, int]:
        """Run the model on a chunk. Return its arrays, and the count of its tokens that are no masks."""
        import torch

        folder, model, windows = self._folder, self._load_model(), self._windows[number]
        ids = [*read_token_ids(folder, self._layout, windows), *masked_windows(folder, self._layout, model, windows)]
        buffer = torch.empty(len(folder.layers) * sum(map(len, ids)), folder.width, dtype=torch.float16)
        return state_arrays(model, ids, folder.layers, buffer, lambda _: None), int(self._layout.lengths[windows].sum())

    def _from_chunk(self, first: int) -> Batches:
        wanted = range(first, min(first + _CHUNKS, len(self._windows)))
        self._chunks = {number: own for number, own in self._chunks.items() if number in wanted}
        buffer = _Buffer([self._chunks.get(own) or self._chunks.setdefault(own, self._chunk(own)) for own in wanted])
        return self._stored.over(buffer, TrainingTokens(buffer, self._settings.weighting, 0, reserve=False))

    def __call__(self, numbers: range, count: int, ranks: Ranks) -> Iterator[tuple[Array, Array]]:
        for first, own in groupby(numbers, self._first_chunks.get):
            start, *others = own
            some = range(start, start + 1 + len(others))
            yield from (self._stored if first is None else self._from_chunk(first))(some, count, ranks)
