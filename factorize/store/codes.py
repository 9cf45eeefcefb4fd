"""Store sparse codes as one CSR matrix for each layer, with the counts that belong to each shard."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from factorize.errors import FactorizeError, setting
from factorize.store.arrays import ArrayFile, Arrays
from factorize.store.folder import Folder
from factorize.store.layout import Layout, shard_name

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

CODE_PARTS = ("bounds", "factors", "activations")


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


def shard_codes(folder: Folder, layout: Layout, shard: int, layer: int) -> "csr_matrix":
    with folder.read(shard_name("codes", shard)) as file:
        return read_codes(file, layer, (layout.tokens_in(shard), folder.factors))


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

    @classmethod
    def load(cls, folder: Folder, name: str, tokens: int) -> "CodeShard":
        layers = len(folder.layers)
        with folder.read(name) as file:
            return cls(
                [read_codes(file, layer, (tokens, folder.factors)) for layer in folder.layers],
                file.array("outliers", bool, (layers, tokens)),
                file.array("fired", np.int64, (layers, folder.factors), 0),
                file.array("missed", np.int64, (layers,), 0),
                file.array("worst", np.float32, (layers,)),
            )

    def at_layer_indexes(self, layer_indexes: list[int]) -> "CodeShard":
        counts = (part[layer_indexes] for part in (self.outliers, self.fired, self.missed, self.worst))
        return CodeShard([self.codes[layer_index] for layer_index in layer_indexes], *counts)

    def arrays(self, layers: list[int]) -> Arrays:
        arrays = {"outliers": self.outliers.astype(np.uint8), "fired": self.fired.astype(np.int32)}
        for codes, layer in zip(self.codes, layers, strict=True):
            arrays.update(code_arrays(codes, layer))
        return {**arrays, "missed": self.missed, "worst": self.worst.astype(np.float32)}


def keeps_all_codes(folder: Folder) -> bool:
    folder.require("encode")
    return folder.has("codes") and folder.stage("encode").settings["codes"] == "all"


def stored_codes(folder: Folder, layout: Layout, layer: int) -> Iterator["csr_matrix"]:
    """Return an iterator over the shards of one layer's codes. The run must have kept every token's code."""
    folder.require_part("codes")
    if not keeps_all_codes(folder):
        raise FactorizeError(
            f"{folder.name} was made with {setting('codes', 'top')}, so it has not kept every token's code. To make a "
            f"run that has, use `factorize train {folder.name} --out OTHER --dictionary {folder.name}` and then "
            "`factorize encode OTHER --codes all`."
        )
    return (shard_codes(folder, layout, shard, layer) for shard in range(layout.shards))


def stored_outliers(folder: Folder, layout: Layout, layer: int) -> np.ndarray:
    folder.require("encode")
    return np.concatenate([shard_outliers(folder, layout, shard, layer) for shard in range(layout.shards)])
