"""Store sparse codes as one CSR matrix for each layer, with the counts that belong to each shard."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from factorize.errors import FactorizeError, setting
from factorize.store.arrays import ArrayFile, Arrays, spans
from factorize.store.folder import Folder
from factorize.store.layout import Layout, shard_name

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


CODE_PARTS = ("bounds", "factors", "activations")
_MAPPED_SHARDS = 100  # each holds a file open, and macOS allows a process 256


def code_arrays(codes: "csr_matrix", layer: int) -> Arrays:
    return {
        f"layer{layer}_bounds": codes.indptr.astype(np.int32 if codes.nnz < 2**31 else np.int64),
        f"layer{layer}_factors": codes.indices.astype(np.uint16 if codes.shape[1] <= 2**16 else np.uint32),
        f"layer{layer}_activations": codes.data.astype(np.float32, copy=False),
    }


def code_bounds(file: ArrayFile, layer: int, rows: int) -> np.ndarray:
    entries = len(file.dataset(f"layer{layer}_factors", (None,)))
    file.dataset(f"layer{layer}_activations", (entries,))
    return file.bounds(f"layer{layer}_bounds", rows, entries)


def read_codes(file: ArrayFile, layer: int, shape: tuple[int, int]) -> "csr_matrix":
    from scipy.sparse import csr_matrix

    bounds = code_bounds(file, layer, shape[0])
    factors = file.array(f"layer{layer}_factors", np.int32, (None,), 0, shape[1] - 1)
    return csr_matrix((file.array(f"layer{layer}_activations", np.float32, (None,), 0), factors, bounds), shape)


def shard_codes(folder: Folder, layout: Layout, shard: int, layer: int, skip_outliers: bool = True) -> "csr_matrix":
    """Read one layer's codes in a shard. An outlier's row is empty, because a few would outweigh all the others."""
    with folder.read(shard_name("codes", shard)) as file:
        codes = read_codes(file, layer, (layout.tokens_in(shard), folder.factors))
    return without_rows(codes, shard_outliers(folder, layout, shard, layer)) if skip_outliers else codes


def shard_outliers(folder: Folder, layout: Layout, shard: int, layer: int) -> np.ndarray:
    with folder.read(shard_name("codes", shard)) as file:
        return file.array("outliers", bool, (len(folder.layers), layout.tokens_in(shard)))[folder.layers.index(layer)]


@dataclass(frozen=True)
class CodeShard:
    """One shard's codes, as a matrix for each layer. The counts also cover the states whose codes are not kept."""

    codes: list["csr_matrix"]
    outliers: np.ndarray  # (layers, tokens) bool
    fired: np.ndarray  # (layers, factors) the number of tokens on which a factor fires, without outliers
    missed: np.ndarray  # (layers,) the number of codes whose violation exceeds the tolerance
    worst: np.ndarray  # (layers,) the largest violation
    present: np.ndarray  # as `fired`, for the activations that reach their thresholds

    @classmethod
    def load(cls, folder: Folder, name: str, tokens: int) -> "CodeShard":
        layers = len(folder.layers)
        with folder.read(name) as file:
            codes = [read_codes(file, layer, (tokens, folder.factors)) for layer in folder.layers]
            outliers = file.array("outliers", bool, (layers, tokens))
            fired = file.array("fired", np.int64, (layers, folder.factors), 0)
            misses = file.array("missed", np.int64, (layers,), 0), file.array("worst", np.float32, (layers,))
            present = file.array("present", np.int64, fired.shape, 0) if "present" in file.names() else fired.copy()
            return cls(codes, outliers, fired, *misses, present)

    def at_layer_indexes(self, layer_indexes: list[int]) -> "CodeShard":
        counts = {
            name: getattr(self, name)[layer_indexes] for name in ("outliers", "fired", "missed", "worst", "present")
        }
        return replace(self, codes=[self.codes[layer_index] for layer_index in layer_indexes], **counts)

    def arrays(self, layers: list[int]) -> Arrays:
        arrays = {"outliers": self.outliers.astype(np.uint8), "fired": self.fired.astype(np.int32)}
        arrays["present"] = self.present.astype(np.int32)
        for codes, layer in zip(self.codes, layers, strict=True):
            arrays.update(code_arrays(codes, layer))
        return {**arrays, "missed": self.missed, "worst": self.worst.astype(np.float32)}


def keeps_all_codes(folder: Folder) -> bool:
    folder.require("encode")
    return folder.has("codes") and folder.stage("encode").settings["codes"] == "all"


def stored_codes(folder: Folder, layout: Layout, layer: int, skip_outliers: bool) -> Iterator["csr_matrix"]:
    """Return an iterator over the shards of one layer's codes. The run must have kept every token's code."""
    folder.require_part("codes")
    if not keeps_all_codes(folder):
        raise FactorizeError(
            f"{folder.name} was made with {setting('codes', 'top')}, so it has not kept every token's code. To make a "
            f"run that has, use `factorize train {folder.name} --out OTHER --dictionary {folder.name}` and then "
            "`factorize encode OTHER --codes all`."
        )
    return (shard_codes(folder, layout, shard, layer, skip_outliers) for shard in range(layout.shards))


def stored_outliers(folder: Folder, layout: Layout, layer: int) -> np.ndarray:
    folder.require("encode")
    return np.concatenate([shard_outliers(folder, layout, shard, layer) for shard in range(layout.shards)])


class Activations:
    """A reader of a run's stored activations, without outliers. Tokens are numbered from the start of their shard."""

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
        tokens, entries = self._ordinary(layer, shard, entries)
        return tokens, activations[entries]

    def of_many(
        self, wanted: np.ndarray, layer: int, shard: int, tokens: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the token, factor and activation of each firing of the `wanted` factors, on some tokens or on all."""
        bounds, factors, activations, _ = self._mapped(shard)[layer]
        among = slice(None) if tokens is None else spans(bounds[tokens], bounds[tokens + 1] - bounds[tokens])
        # One factor, as a page asks for, is found faster by a plain comparison.
        is_wanted = factors[among] == int(wanted[0]) if len(wanted) == 1 else np.isin(factors[among], wanted)
        entries = (is_wanted.nonzero()[0] if isinstance(among, slice) else among[is_wanted]).astype(bounds.dtype)
        tokens, entries = self._ordinary(layer, shard, entries)
        return tokens, factors[entries], activations[entries]

    def _ordinary(self, layer: int, shard: int, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the tokens of some stored entries, and those entries, without the ones that belong to outliers."""
        tokens = self._mapped(shard)[layer][0].searchsorted(entries, "right") - 1
        is_ordinary = ~self.outliers(layer, shard)[tokens]
        return tokens[is_ordinary], entries[is_ordinary]

    def outliers(self, layer: int, shard: int) -> np.ndarray:
        """Return a mask (tokens,) of the shard's tokens whose states are outliers at a layer."""
        masks = self._mapped(shard)[layer][-1].reshape(len(self._folder.layers), -1)
        return masks[self._folder.layers.index(layer)] != 0


def without_rows(codes: "csr_matrix", mask: np.ndarray) -> "csr_matrix":
    """Return the codes with some rows emptied. Those rows have no stored entries, not even zeros."""
    if mask.any():
        codes = codes.copy()
        codes.data[np.repeat(mask, np.diff(codes.indptr))] = 0
        codes.eliminate_zeros()
    return codes
