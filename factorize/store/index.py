"""Search one layer's top-activating contexts by the cosine of their codes.

FAISS has no sparse index, so it holds a dense form: each unit code times a random matrix of signs, which keeps
inner products to within about `1 / sqrt(_DIMENSIONS)`. It proposes candidates and the sparse codes decide. The
FAISS index is built on first use and never read from a file, since its reader is not safe on untrusted files.
"""

import sys
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from factorize.store.arrays import Arrays
from factorize.store.codes import code_arrays, read_codes
from factorize.store.folder import Folder
from factorize.store.layout import layer_name

PROJECTION = "index/projection.h5"
_DIMENSIONS = 256
_CANDIDATES = 2000
_BLOCK = 16_384


def projection_arrays(factors: int) -> Arrays:
    return {"signs": np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (factors, _DIMENSIONS))}


def index_arrays(tokens: np.ndarray, codes: csr_matrix, layer: int) -> Arrays:
    return {"tokens": tokens, **code_arrays(codes, layer)}


def can_load_faiss() -> bool:
    """Say whether FAISS can be used. On macOS, FAISS and torch each bring an OpenMP, and loading both crashes."""
    return sys.platform != "darwin"


def new_faiss_index(width: int) -> Any:
    """Return an empty index that keeps vectors in 16 bits, and searches all of them by inner product."""
    import faiss

    return faiss.IndexScalarQuantizer(width, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT)


class ContextIndex:
    def __init__(self, folder: Folder, layer: int) -> None:
        folder.require("index")
        with folder.read(PROJECTION) as file:
            self._projection = file.array("signs", np.int8, (folder.factors, _DIMENSIONS)).astype(np.float32)
        with folder.read(layer_name("index", layer)) as file:
            self.tokens = file.array("tokens", np.int64, (None,), 0, folder.manifest.corpus.tokens - 1)
            self.codes = read_codes(file, layer, (len(self.tokens), folder.factors))
        self._norms = np.sqrt(self.codes.power(2) @ np.ones(self.codes.shape[1], np.float32))

    @cached_property
    def _faiss(self) -> Any:
        index = new_faiss_index(self._projection.shape[1])
        for start in range(0, len(self.tokens), _BLOCK):
            rows = slice(start, start + _BLOCK)
            index.add(self.codes[rows] @ self._projection / self._norms[rows, None])
        return index

    def nearest(self, code: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and cosines of the contexts nearest to `code` (factors,) that share a factor with it."""
        wanted = min(max(_CANDIDATES, 20 * count), len(self.tokens))
        if wanted == 0 or not code.any():
            return self._rank(np.zeros(0, int), code, count)
        if not can_load_faiss():
            return self._rank(np.arange(len(self.tokens)), code, count)
        # The multiplication is sparse. A dense one would leave BLAS's threads spinning, and slow the model down.
        _, [candidates] = self._faiss.search(csr_matrix(code, dtype=np.float32) @ self._projection, wanted)
        return self._rank(np.sort(candidates[candidates >= 0]), code, count)

    def firing_all(self, code: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and cosines of the nearest contexts that have all of `code`'s factors, without FAISS."""
        factors = np.flatnonzero(code)
        return self._rank(np.flatnonzero(self.codes[:, factors].getnnz(axis=1) == len(factors)), code, count)

    def _rank(self, rows: np.ndarray, code: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        cosines = np.minimum(self.codes[rows] @ code / (self._norms[rows] * np.linalg.norm(code)), 1)
        best = np.argsort(-cosines, kind="stable")[:count]
        best = best[cosines[best] > 0]
        return rows[best], cosines[best]
