"""Coding one shard of a run: states come from the disk where they are stored, and from the model elsewhere."""

from collections.abc import Callable, Iterator

import numpy as np

from factorize.coding.model_source import ModelSource
from factorize.coding.normalization import Normalization
from factorize.config import Settings
from factorize.sparse.problem import SparseCodes
from factorize.sparse.solvers import make_solver
from factorize.sparse.threads import one_ahead
from factorize.store.codes import CodeShard
from factorize.store.dictionary import Dictionary
from factorize.store.folder import Folder
from factorize.store.layout import Layout
from factorize.store.states import StateStore
from factorize.store.text import read_token_ids


def _count_fired(result: SparseCodes, outliers: np.ndarray) -> np.ndarray:
    codes = result.codes[~outliers] if outliers.any() else result.codes
    return np.bincount(codes.indices, minlength=codes.shape[1])


class ShardCoder:
    def __init__(self, folder: Folder, layout: Layout, settings: Settings, model: ModelSource) -> None:
        self._folder, self._layout, self._model, self._tol = folder, layout, model, settings.tol
        self._dictionary = Dictionary.load(folder)
        self._store, self._normalization = StateStore(folder, layout), Normalization.of(self._dictionary)
        self._solver = make_solver(self._dictionary.atoms, settings.solver, model.device)

    def _states(self, shard: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each layer's, normalised, with the mask of outliers. The model runs now, and the rest when asked."""
        layout, windows = self._layout, self._layout.windows_of(shard)
        first, last = np.searchsorted(layout.stored, [windows[0], windows[-1] + 1])
        slots = np.arange(self._store.window_bounds[first], self._store.window_bounds[last])
        others = np.setdiff1d(windows, layout.stored[first:last])
        if len(others):
            ids = read_token_ids(self._folder, layout, others)
            computed = self._model.load_for(self._folder).states(ids, self._folder.layers)
            order = np.argsort(layout.tokens_of(np.concatenate([layout.stored[first:last], others])))

        def layer(place: int) -> tuple[np.ndarray, np.ndarray]:
            states = self._normalization.unpack(self._store.read(place, slots), place)
            if len(others):
                states = np.concatenate([states, self._normalization.apply(computed[place], place)])[order]
            return states, self._normalization.outliers(states, place)

        return map(layer, range(len(self._folder.layers)))

    def encode(self, shard: int, advance: Callable[[int], None]) -> CodeShard:
        """`advance` hears of each layer's count of states as it is done."""
        results, outliers = [], []
        for states, huge in one_ahead(self._states(shard)):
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
