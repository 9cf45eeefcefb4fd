"""Coding one shard of a run: states come from the disk where they are stored, and from the model elsewhere."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise, starmap

import numpy as np
from scipy.sparse import csr_matrix, vstack

from factorize.model.source import ModelSource
from factorize.pipeline.memory import release_freed
from factorize.sparse.problem import SparseCodes
from factorize.sparse.threads import one_ahead
from factorize.store.codes import CodeShard
from factorize.store.dictionary import load_dictionary
from factorize.store.folder import Folder
from factorize.store.layout import Layout, cut_shards
from factorize.store.states import StateStore
from factorize.store.text import read_token_ids

# Of the states that the model computes before they are coded. A GPU needs larger batches to be kept busy.
PIECE_BYTES = 48 << 20
_GPU_PIECE_BYTES = 512 << 20
_FEWEST_TOKENS = 1024  # with fewer, the solver's threads and the model's batches run half empty


def _count_fired(codes: csr_matrix, outliers: np.ndarray) -> np.ndarray:
    return np.bincount((codes[~outliers] if outliers.any() else codes).indices, minlength=codes.shape[1])


class ShardCoder:
    def __init__(self, folder: Folder, layout: Layout, model: ModelSource) -> None:
        self._folder, self._layout, self._model = folder, layout, model
        self._load_model = cache(partial(model.load_for, folder))
        self._dictionary, self._store = load_dictionary(folder, model.device), StateStore(folder, layout)
        # Stored states are rounded to 16 bits. An imported encoder must give its authors' numbers, and so gets none.
        self._stored = layout.stored[:0] if self._dictionary.encoder == "imported" else layout.stored
        self._is_stored = np.zeros(len(layout.lengths), bool)
        self._is_stored[self._stored] = True

    def _states(self, windows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each layer's, normalised, with the mask of outliers. The model runs now, and the rest when asked."""
        layout, dictionary = self._layout, self._dictionary
        first, last = np.searchsorted(self._stored, [windows[0], windows[-1] + 1])
        stored_tokens = np.arange(self._store.window_bounds[first], self._store.window_bounds[last])
        others = np.setdiff1d(windows, self._stored[first:last])
        if len(others):
            ids = read_token_ids(self._folder, layout, others)
            computed = self._load_model().states(ids, self._folder.layers)
            release_freed()
            order = np.argsort(layout.tokens_of(np.concatenate([self._stored[first:last], others])))

        def at_layer(layer_index: int, layer: int) -> tuple[np.ndarray, np.ndarray]:
            states = self._store.read(layer_index, stored_tokens, dictionary.normalization)
            if len(others):
                states = np.concatenate([states, dictionary.normalize(computed[layer_index], layer)])[order]
            return states, dictionary.outliers(states, layer)

        return starmap(at_layer, enumerate(dictionary.layers))

    def encode(self, shard: int, advance: Callable[[int], None]) -> CodeShard:
        """Code a shard piece by piece. `advance` hears of each layer's count of states as it is done."""
        windows, layers = self._layout.windows_of(shard), len(self._folder.layers)
        room = PIECE_BYTES if self._model.device == "cpu" else _GPU_PIECE_BYTES
        tokens = max(_FEWEST_TOKENS, room // (4 * layers * self._store.width))
        pieces: list[list[tuple[SparseCodes, np.ndarray]]] = [[] for _ in range(layers)]
        for start, end in pairwise(cut_shards(self._layout.lengths[windows] * ~self._is_stored[windows], tokens)):
            for of_layer, (states, huge) in zip(pieces, one_ahead(self._states(windows[start:end])), strict=True):
                of_layer.append((self._dictionary.certified_codes(states), huge))
                advance(len(states))
        codes = [vstack([found.codes for found, _ in of_layer], format="csr") for of_layer in pieces]
        violation = np.block([[found.violation for found, _ in of_layer] for of_layer in pieces])
        outliers = np.block([[huge for _, huge in of_layer] for of_layer in pieces])
        missed = np.count_nonzero(~(violation <= self._dictionary.tol), axis=1)
        return CodeShard(
            codes, outliers, np.stack([*map(_count_fired, codes, outliers)]), missed, violation.max(axis=1)
        )
