"""The sums over a batch that a step of learning needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from scipy.sparse import csr_matrix

from factorize.sparse.threads import map_blocks


@dataclass(frozen=True)
class Moments:
    states: int
    pull: np.ndarray  # (factors, width): codes.T @ residual, the objective's downhill direction
    fired: np.ndarray  # (factors,) counts
    total: np.ndarray  # (factors,) sums of activations
    energy: np.ndarray  # (factors,) sums of their squares
    residual: np.ndarray  # (width,) the sum of the residuals


@njit(nogil=True, cache=True, fastmath=True)
def _pull(out: Any, bounds: Any, rows: Any, activations: Any, residual: Any) -> None:
    for factor in range(len(out)):
        target = out[factor]
        for entry in range(bounds[factor], bounds[factor + 1]):
            source, activation = residual[rows[entry]], activations[entry]
            for dimension in range(len(target)):
                target[dimension] += activation * source[dimension]


def batch_moments(codes: csr_matrix, residual: np.ndarray, threads: int | None) -> Moments:
    factors = codes.shape[1]
    columns = codes.tocsc()
    pull = np.zeros((factors, residual.shape[1]), residual.dtype)

    def fill(block: slice) -> None:
        _pull(pull[block], columns.indptr[block.start :], columns.indices, columns.data, residual)

    map_blocks(fill, factors, 256, threads)
    total, energy = (np.bincount(codes.indices, codes.data**power, factors).astype(pull.dtype) for power in (1, 2))
    return Moments(len(residual), pull, np.diff(columns.indptr).astype(pull.dtype), total, energy, residual.sum(0))
