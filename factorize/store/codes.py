"""Sparse codes in a file, one CSR matrix a layer, and the counts that go with a shard of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from factorize.errors import FactorizeError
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


def read_codes(file: ArrayFile, layer: int, factors: int) -> "csr_matrix":
    from scipy.sparse import csr_matrix

    bounds, numbers, activations = (file[f"layer{layer}_{part}"] for part in CODE_PARTS)
    try:
        codes = csr_matrix((activations, numbers.astype(np.int32), bounds), shape=(len(bounds) - 1, factors))
        codes.check_format()  # compiled loops index by these numbers without a check of their own
    except ValueError as error:
        raise FactorizeError(f"The stored codes of layer {layer} are damaged: {error}") from None
    return codes


@dataclass(frozen=True)
class CodeShard:
    """Lists have one entry a layer. The counts cover all states, also those whose codes are not kept."""

    codes: list["csr_matrix"]
    outliers: np.ndarray  # (layers, tokens) bool
    fired: np.ndarray  # (layers, factors) on how many tokens that are not outliers
    missed: np.ndarray  # (layers,) codes over the tolerance
    worst: np.ndarray  # (layers,) violation

    @classmethod
    def load(cls, folder: Folder, name: str) -> "CodeShard":
        with folder.read(name) as file:
            codes = [read_codes(file, layer, folder.factors) for layer in folder.layers]
            return cls(codes, file["outliers"].astype(bool), file["fired"], file["missed"], file["worst"])

    def arrays(self, layers: list[int]) -> Arrays:
        arrays = {"outliers": self.outliers.astype(np.uint8), "fired": self.fired.astype(np.int32)}
        for codes, layer in zip(self.codes, layers, strict=True):
            arrays.update(code_arrays(codes, layer))
        return {**arrays, "missed": self.missed, "worst": self.worst}


def keeps_all_codes(folder: Folder) -> bool:
    folder.require("encode")
    return folder.stage("encode")["settings"]["codes"] == "all"


def stored_codes(folder: Folder, layout: Layout, layer: int) -> Iterator["csr_matrix"]:
    """Every token's code, a shard at a time."""
    if not keeps_all_codes(folder):
        raise FactorizeError(
            f"{folder.name} was made with --codes top, so it has not kept every token's code. "
            f"`factorize train {folder.name} --out OTHER --dictionary {folder.name}`, then "
            "`factorize encode OTHER --codes all`, makes a run that has."
        )
    for shard in range(layout.shards):
        with folder.read(shard_name("codes", shard)) as file:
            yield read_codes(file, layer, folder.factors)


def stored_outliers(folder: Folder, layout: Layout, layer: int) -> np.ndarray:
    folder.require("encode")
    masks = []
    for shard in range(layout.shards):
        with folder.read(shard_name("codes", shard)) as file:
            masks.append(file.dataset("outliers")[folder.layers.index(layer)].astype(bool))
    return np.concatenate(masks)
