"""Coding one shard of a run: states come from the disk where they are stored, and from the model elsewhere."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from scipy.sparse import vstack

from factorize.coding.model_source import ModelSource
from factorize.coding.normalization import Normalization
from factorize.config import Settings
from factorize.pipeline.memory import release_freed
from factorize.sparse.problem import SparseCodes
from factorize.sparse.solvers import make_solver
from factorize.sparse.threads import one_ahead
from factorize.store.codes import CodeShard
from factorize.store.dictionary import Dictionary
from factorize.store.folder import Folder
from factorize.store.layout import Layout, cut_shards
from factorize.store.states import StateStore
from factorize.store.text import read_token_ids

# Of the states that the model computes before they are coded. A GPU needs larger batches to be kept busy.
PIECE_BYTES = 48 << 20
_GPU_PIECE_BYTES = 512 << 20
_FEWEST_TOKENS = 1024  # with fewer, the solver's threads and the model's batches run half empty


def _count_fired(result: SparseCodes, outliers: np.ndarray) -> np.ndarray:
    codes = result.codes[~outliers] if outliers.any() else result.codes
    return np.bincount(codes.indices, minlength=codes.shape[1])


class ShardCoder:
    def __init__(self, folder: Folder, layout: Layout, settings: Settings, model: ModelSource) -> None:
        self._folder, self._layout, self._model, self._tol = folder, layout, model, settings.tol
        self._dictionary = Dictionary.load(folder)
        self._store, self._normalization = StateStore(folder, layout), Normalization.of(self._dictionary)
        self._solver = make_solver(self._dictionary.atoms, settings.solver, model.device)
        self._is_stored = np.zeros(len(layout.lengths), bool)
        self._is_stored[layout.stored] = True

    def _states(self, windows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each layer's, normalised, with the mask of outliers. The model runs now, and the rest when asked."""
        layout = self._layout
        first, last = np.searchsorted(layout.stored, [windows[0], windows[-1] + 1])
        slots = np.arange(self._store.window_bounds[first], self._store.window_bounds[last])
        others = np.setdiff1d(windows, layout.stored[first:last])
        if len(others):
            ids = read_token_ids(self._folder, layout, others)
            computed = self._model.load_for(self._folder).states(ids, self._folder.layers)
            release_freed()
            order = np.argsort(layout.tokens_of(np.concatenate([layout.stored[first:last], others])))

        def layer(place: int) -> tuple[np.ndarray, np.ndarray]:
            states = self._normalization.unpack(self._store.read(place, slots), place)
            if len(others):
                states = np.concatenate([states, self._normalization.apply(computed[place], place)])[order]
            return states, self._normalization.outliers(states, place)

        return map(layer, range(len(self._folder.layers)))

    def _encode(self, windows: np.ndarray, advance: Callable[[int], None]) -> CodeShard:
        results, outliers = [], []
        for states, huge in one_ahead(self._states(windows)):
            results.append(self._solver.solve(states, self._dictionary.penalty, self._tol))
            outliers.append(huge)
            advance(len(states))
        violation = np.stack([result.violation for result in results])
        return CodeShard(
            codes=[result.codes for result in results],
            outliers=np.stack(outliers),
            fired=np.stack(list(map(_count_fired, results, outliers))),
            missed=np.count_nonzero(~(violation <= self._tol), axis=1),
            worst=violation.max(axis=1),
        )

    def encode(self, shard: int, advance: Callable[[int], None]) -> CodeShard:
        """`advance` hears of each layer's count of states as it is done."""
        windows = self._layout.windows_of(shard)
        room = PIECE_BYTES if self._model.device == "cpu" else _GPU_PIECE_BYTES
        tokens = max(_FEWEST_TOKENS, room // (4 * len(self._folder.layers) * self._store.width))
        bounds = cut_shards(self._layout.lengths[windows] * ~self._is_stored[windows], tokens)
        pieces = [self._encode(windows[start:end], advance) for start, end in pairwise(bounds)]
        if len(pieces) == 1:
            return pieces[0]
        return CodeShard(
            codes=[vstack(layer, format="csr") for layer in zip(*(piece.codes for piece in pieces), strict=True)],
            outliers=np.hstack([piece.outliers for piece in pieces]),
            fired=np.sum([piece.fired for piece in pieces], axis=0),
            missed=np.sum([piece.missed for piece in pieces], axis=0),
            worst=np.max([piece.worst for piece in pieces], axis=0),
        )
