"""Read some factors' stored activations from memory-mapped code shards, without loading all the codes."""

import mmap
from functools import cache, lru_cache

import numpy as np

from factorize.store.arrays import spans
from factorize.store.codes import CODE_PARTS, code_bounds
from factorize.store.folder import Folder
from factorize.store.layout import Layout, shard_name

_MAPPED_SHARDS = 100  # each holds a file open, and macOS allows a process 256


class Activations:
    """A reader of a run's stored activations. Tokens are numbered from the start of their shard."""

    def __init__(self, folder: Folder, layout: Layout) -> None:
        self._folder, self._layout = folder, layout
        self._extents, self._mapped = cache(self._find_extents), lru_cache(_MAPPED_SHARDS)(self._map)

    def _find_extents(self, shard: int) -> dict[int, list[tuple[np.dtype, int, int]]]:
        self._folder.require("encode")
        with self._folder.read(shard_name("codes", shard)) as file:
            tokens, outliers = self._layout.tokens_in(shard), file.extent("outliers")
            file.dataset("outliers", (len(self._folder.layers), tokens))
            for layer in self._folder.layers:
                code_bounds(file, layer, tokens)
            return {
                layer: [*(file.extent(f"layer{layer}_{part}") for part in CODE_PARTS), outliers]
                for layer in self._folder.layers
            }

    def _map(self, shard: int) -> dict[int, list[np.ndarray]]:
        extents = self._extents(shard)
        with self._folder.locate(shard_name("codes", shard)).open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return {layer: [np.frombuffer(content, *extent) for extent in parts] for layer, parts in extents.items()}

    def of(self, factor: int, layer: int, shard: int, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the tokens from `start` to `end` on which a factor fires, and its activations on them."""
        bounds, factors, activations, _ = self._mapped(shard)[layer]
        first, last = bounds[start], bounds[end]
        entries = (factors[first:last] == factor).nonzero()[0].astype(bounds.dtype) + first
        return bounds.searchsorted(entries, "right") - 1, activations[entries]

    def of_many(
        self, wanted: np.ndarray, layer: int, shard: int, tokens: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the token, factor and activation of each firing of the `wanted` factors, on some tokens or on all."""
        bounds, factors, activations, _ = self._mapped(shard)[layer]
        among = slice(None) if tokens is None else spans(bounds[tokens], bounds[tokens + 1] - bounds[tokens])
        # One factor, as a page asks for, is found faster by a plain comparison.
        is_wanted = factors[among] == int(wanted[0]) if len(wanted) == 1 else np.isin(factors[among], wanted)
        entries = (is_wanted.nonzero()[0] if isinstance(among, slice) else among[is_wanted]).astype(bounds.dtype)
        return bounds.searchsorted(entries, "right") - 1, factors[entries], activations[entries]

    def outliers(self, layer: int, shard: int) -> np.ndarray:
        """Return a mask (tokens,) of the shard's tokens whose states are outliers at a layer."""
        masks = self._mapped(shard)[layer][-1].reshape(len(self._folder.layers), -1)
        return masks[self._folder.layers.index(layer)] != 0
