"""Encoding the shards of a run. States are read from the disk if they are stored, and computed by the model if not.

All layers share the dictionary, so a batch holds every layer of some tokens. A token's layers are adjacent, because
their codes share many atoms, which a CPU then finds in its cache. On a GPU, a batch holds several shards, and only
their codes are copied back to the host.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from factorize.devices import on_host
from factorize.dictionary.presence import where_present
from factorize.model.source import ModelSource
from factorize.pipeline.on_device import DeviceNormalization, group_tokens
from factorize.solvers.problem import SparseCodes, joined
from factorize.store.arrays import bounds_of, spans
from factorize.store.codes import CodeShard
from factorize.store.dictionary import load_dictionary
from factorize.store.folder import Folder
from factorize.store.layout import Layout, cut_shards
from factorize.store.states import StateStore
from factorize.store.text import read_token_ids
from factorize.threads import prefetched

PIECE_BYTES = 48 << 20  # the size of the states that the model computes on a CPU before they are encoded
_FEWEST_TOKENS = 1024  # with fewer, the solver's threads and the model's batches run half empty
_CPU_BATCH_STATES = 16_500  # so that the solver uses a Gram matrix for all but the largest dictionaries
_COPIES = 4  # copies of a batch's states that exist while it is normalised and the previous one is encoded

Coded = tuple[SparseCodes, np.ndarray]  # the codes, and the mask of outliers

# glibc keeps freed memory, so without this call a process grows over many batches of different sizes.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def _counts(codes: csr_matrix, outliers: np.ndarray, thresholds: np.ndarray | None) -> list[np.ndarray]:
    """Count how often each factor fires on an ordinary state, and how often it is present there."""
    ordinary = codes[~outliers] if outliers.any() else codes
    return [
        np.bincount(own.indices, minlength=codes.shape[1]) for own in (ordinary, where_present(ordinary, thresholds))
    ]


class ShardCoder:
    def __init__(self, folder: Folder, layout: Layout, model: ModelSource) -> None:
        self._folder, self._layout = folder, layout
        self._load_model = cache(partial(model.load_states_for, folder))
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
        """Run the model now, and return a lazy iterator over batches of normalised states with their outlier masks."""
        layout, layers = self._layout, self._folder.layers
        stored, others = windows[self._is_stored[windows]], windows[~self._is_stored[windows]]
        stored_tokens = spans(self._store.window_bounds[self._stored.searchsorted(stored)], layout.lengths[stored])
        # Each token's index in a list that has the stored tokens first, and then the computed ones.
        places, computed = np.argsort(layout.tokens_of(np.concatenate([stored, others]))), None
        if len(others):
            ids, device = read_token_ids(self._folder, layout, others), self._device.device if self._device else "cpu"
            computed = self._load_model().states_on(device, ids, layers, in_bulk=self._dictionary.takes_rounded_states)
            if _malloc_trim:
                _malloc_trim(ctypes.c_size_t(0))

        def batch(own: np.ndarray) -> tuple[Any, Any]:
            ascending, indexes = np.sort(own), np.arange(len(layers))
            from_disk, from_model = np.split(ascending, [ascending.searchsorted(len(stored_tokens))])
            where = np.tile(indexes, len(from_disk)), stored_tokens[from_disk].repeat(len(layers))
            fresh = None
            if computed is not None and len(from_model):
                first = from_model[0] - len(stored_tokens)
                fresh = computed[:, first : first + len(from_model)].transpose(0, 1).flatten(0, 1)
            order = (ascending.searchsorted(own)[:, None] * len(layers) + indexes).ravel()
            normalize = self._normalized_on_device if self._device else self._normalized_on_host
            return normalize(where, fresh, order, np.tile(indexes, len(own)))

        batches = -(-len(places) // max(1, self._batch_states // len(layers)))
        return map(batch, np.array_split(places, batches))

    def _normalized_on_host(self, where: tuple, computed: Any, order: np.ndarray, indexes: np.ndarray) -> tuple:
        normalization = self._dictionary.normalization
        states = self._store.read(where[0], where[1], normalization)
        if computed is not None:
            states = np.concatenate([states, normalization.apply(computed.numpy(), indexes[len(states) :])])[order]
        return states, normalization.outliers(states, indexes)

    def _normalized_on_device(self, where: tuple, computed: Any, order: np.ndarray, indexes: np.ndarray) -> tuple:
        import torch

        assert self._device
        states = self._device.unpack(*self._store.read_packed(*where))
        if computed is not None:
            states = torch.cat([states, computed])[self._device.upload(order)]
        return self._device.apply(states, indexes)

    def _code_piece(self, windows: np.ndarray, advance: Callable[[int], None]) -> Iterator[Coded]:
        layers = len(self._folder.layers)
        for states, outliers in prefetched(self._batches(windows)):
            yield self._dictionary.certified_codes(states, np.arange(len(states)) % layers), on_host(outliers)
            advance(len(states))

    def encode(self, shards: Sequence[int], advance: Callable[[int], None]) -> list[Callable[[], CodeShard]]:
        """Encode shards piece by piece, and call `advance` with each count of finished states.

        Return one function for each shard, which assembles that shard and may be called on another thread.
        """
        windows = np.concatenate([self._layout.windows_of(shard) for shard in shards])
        cuts = cut_shards(self._layout.lengths[windows] * ~self._is_stored[windows], self._piece_tokens)
        parts = [coded for start, end in pairwise(cuts) for coded in self._code_piece(windows[start:end], advance)]
        layers = len(self._folder.layers)

        @cache
        def whole() -> Coded:
            found, outliers = zip(*parts, strict=True)
            parts.clear()  # so that the codes are not held twice
            return joined(found), np.concatenate(outliers)

        def assemble(start: int, stop: int) -> CodeShard:
            (found, outliers), rows = whole(), np.arange(start * layers, stop * layers).reshape(-1, layers).T.copy()
            codes, violation = [found.codes[own] for own in rows], found.violation[rows]
            missed = np.count_nonzero(~(violation <= self._dictionary.tol), axis=1)
            counts = [_counts(*own, self._dictionary.thresholds) for own in zip(codes, outliers[rows], strict=True)]
            fired, present = np.stack(counts, axis=1)
            return CodeShard(codes, outliers[rows], fired, missed, violation.max(axis=1), present)

        bounds = bounds_of([self._layout.tokens_in(shard) for shard in shards]).tolist()
        return [partial(assemble, start, stop) for start, stop in pairwise(bounds)]
