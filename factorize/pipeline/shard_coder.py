"""Coding shards of a run: states come from the disk where they are stored, and from the model elsewhere.

All layers share the dictionary, so one batch may hold several layers. On a GPU it holds several shards too, and
only their codes come back to the host.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from factorize.model.source import ModelSource
from factorize.pipeline.memory import release_freed
from factorize.pipeline.on_device import DeviceNormalization, group_tokens
from factorize.sparse.engine import on_host
from factorize.sparse.problem import SparseCodes, joined
from factorize.sparse.threads import one_ahead
from factorize.store.arrays import bounds_of, spans
from factorize.store.codes import CodeShard
from factorize.store.dictionary import load_dictionary
from factorize.store.folder import Folder
from factorize.store.layout import Layout, cut_shards
from factorize.store.states import StateStore
from factorize.store.text import read_token_ids

PIECE_BYTES = 48 << 20  # of the states that the model computes on a CPU before they are coded
_FEWEST_TOKENS = 1024  # with fewer, the solver's threads and the model's batches run half empty
_CPU_BATCH_STATES = 12_000  # half as many are enough for the solver to use a Gram matrix
_COPIES = 4  # of a batch's states, while they are normalised and the batch before is coded

Coded = tuple[SparseCodes, np.ndarray]  # with the mask of outliers


def _count_fired(codes: csr_matrix, outliers: np.ndarray) -> np.ndarray:
    return np.bincount((codes[~outliers] if outliers.any() else codes).indices, minlength=codes.shape[1])


def _rows(coded: Coded, start: int, stop: int) -> Coded:
    (found, outliers), rows = coded, slice(start, stop)
    return (
        coded
        if stop - start == len(outliers)
        else (SparseCodes(found.codes[rows], found.violation[rows]), outliers[rows])
    )


class ShardCoder:
    def __init__(self, folder: Folder, layout: Layout, model: ModelSource) -> None:
        self._folder, self._layout = folder, layout
        self._load_model = cache(partial(model.load_for, folder))
        self._dictionary, self._store = load_dictionary(folder, model.device), StateStore(folder, layout)
        self._stored = layout.stored if self._dictionary.takes_rounded_states else layout.stored[:0]
        self._is_stored = np.zeros(len(layout.lengths), bool)
        self._is_stored[self._stored] = True
        if not self._is_stored.all() and model.device != "cpu":
            self._load_model()  # so that the memory which it takes is not counted as free
        layers, state_bytes = len(folder.layers), 4 * folder.width
        self.group_tokens = group_tokens(model.device, (layers + _COPIES) * state_bytes)
        self._piece_tokens = self.group_tokens or max(_FEWEST_TOKENS, PIECE_BYTES // (layers * state_bytes))
        self._batch_states = group_tokens(model.device, _COPIES * state_bytes) or _CPU_BATCH_STATES
        self._device = (
            None if model.device == "cpu" else DeviceNormalization(self._dictionary.normalization, model.device)
        )

    def _batches(self, windows: np.ndarray) -> Iterator[tuple[Any, Any]]:
        """Return normalised states of whole layers, with the mask of outliers. The model runs now, the rest later."""
        layout, layers = self._layout, self._folder.layers
        stored, others = windows[self._is_stored[windows]], windows[~self._is_stored[windows]]
        stored_tokens = spans(self._store.window_bounds[self._stored.searchsorted(stored)], layout.lengths[stored])
        order, computed = np.argsort(layout.tokens_of(np.concatenate([stored, others]))), None
        if len(others):
            ids, device = read_token_ids(self._folder, layout, others), self._device.device if self._device else "cpu"
            computed = self._load_model().states_on(device, ids, layers, in_bulk=self._dictionary.takes_rounded_states)
            release_freed()

        def batch(first: int, stop: int) -> tuple[Any, Any]:
            indexes = np.arange(first, min(stop, len(layers)))
            where = indexes.repeat(len(stored_tokens)), np.tile(stored_tokens, len(indexes))
            normalize = self._normalized_on_device if self._device else self._normalized_on_host
            return normalize(where, None if computed is None else computed[first:stop], order, indexes)

        at_once = max(1, self._batch_states // len(order))
        return (batch(first, first + at_once) for first in range(0, len(layers), at_once))

    def _normalized_on_host(self, where: tuple, computed: Any, order: np.ndarray, indexes: np.ndarray) -> tuple:
        normalization = self._dictionary.normalization
        states = self._store.read(where[0], where[1], normalization)
        if computed is not None:
            layers = zip(np.split(states, len(indexes)), computed.numpy(), indexes, strict=True)
            states = np.concatenate(
                [np.concatenate([stored, normalization.apply(own, index)])[order] for stored, own, index in layers]
            )
        return states, normalization.outliers(states, indexes.repeat(len(order)))

    def _normalized_on_device(self, where: tuple, computed: Any, order: np.ndarray, indexes: np.ndarray) -> tuple:
        import torch

        assert self._device
        states = self._device.unpack(*self._store.read_packed(*where))
        if computed is not None:
            stored = states.view(len(indexes), len(where[0]) // len(indexes), states.shape[1])
            states = torch.cat([stored, computed], 1)[:, self._device.upload(order)].flatten(0, 1)
        return self._device.apply(states, indexes.repeat(len(order)))

    def _code_piece(self, windows: np.ndarray, advance: Callable[[int], None]) -> Iterator[Coded]:
        """Yield each layer's codes."""
        tokens = int(self._layout.lengths[windows].sum())
        for states, outliers in one_ahead(self._batches(windows)):
            coded = self._dictionary.certified_codes(states), on_host(outliers)
            advance(len(states))
            yield from (_rows(coded, start, start + tokens) for start in range(0, len(states), tokens))

    def encode(self, shards: Sequence[int], advance: Callable[[int], None]) -> list[Callable[[], CodeShard]]:
        """Code shards piece by piece. `advance` hears of each count of states that is done.

        Returns a call for each shard that puts it together, which another thread can make.
        """
        windows = np.concatenate([self._layout.windows_of(shard) for shard in shards])
        cuts = cut_shards(self._layout.lengths[windows] * ~self._is_stored[windows], self._piece_tokens)
        pieces = [list(self._code_piece(windows[start:end], advance)) for start, end in pairwise(cuts)]

        @cache
        def layers() -> list[Coded]:
            return [
                (joined([found for found, _ in parts]), np.concatenate([outliers for _, outliers in parts]))
                for parts in zip(*pieces, strict=True)
            ]

        def assemble(start: int, stop: int) -> CodeShard:
            found, outliers = zip(*(_rows(layer, start, stop) for layer in layers()), strict=True)
            codes, violation = [own.codes for own in found], np.stack([own.violation for own in found])
            missed = np.count_nonzero(~(violation <= self._dictionary.tol), axis=1)
            fired = np.stack([*map(_count_fired, codes, outliers)])
            return CodeShard(codes, np.stack(outliers), fired, missed, violation.max(axis=1))

        bounds = bounds_of([self._layout.tokens_in(shard) for shard in shards]).tolist()
        return [partial(assemble, start, stop) for start, stop in pairwise(bounds)]
