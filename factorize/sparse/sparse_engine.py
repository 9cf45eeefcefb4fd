"""The learner's engine on a CPU: NumPy arrays, and codes that are never dense."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit

from factorize.sparse.engine import Moments
from factorize.sparse.problem import Solver
from factorize.sparse.solvers import make_solver
from factorize.sparse.threads import map_blocks


@njit(nogil=True, cache=True, fastmath=True)
def _pull(out: Any, bounds: Any, rows: Any, activations: Any, residual: Any) -> None:
    for factor in range(len(out)):
        target = out[factor]
        for entry in range(bounds[factor], bounds[factor + 1]):
            source, activation = residual[rows[entry]], activations[entry]
            for dimension in range(len(target)):
                target[dimension] += activation * source[dimension]


@dataclass(frozen=True)
class SparseEngine:
    solver_name: str = "auto"
    library = np

    def to_device(self, array: np.ndarray) -> np.ndarray:
        return array.copy()

    to_host = to_device

    def solver(self, atoms: np.ndarray) -> Solver:
        return make_solver(atoms, self.solver_name)

    def moments(
        self, atoms: np.ndarray, states: np.ndarray, weights: np.ndarray, penalty: float, tol: float
    ) -> tuple[Moments, np.ndarray]:
        residual, pull = np.empty(states.shape, atoms.dtype), np.zeros_like(atoms)
        codes = self.solver(atoms).solve(states, penalty, tol, residual).codes
        columns = codes.tocsc()

        def fill(block: slice) -> None:
            _pull(pull[block], columns.indptr[block.start :], columns.indices, columns.data, residual)

        map_blocks(fill, len(atoms), 256, None)
        total, energy = (np.bincount(codes.indices, codes.data**n, len(atoms)).astype(atoms.dtype) for n in (1, 2))
        counts = np.array([len(states), (np.diff(codes.indptr) * weights).sum(), weights.sum()])
        return Moments(pull, total, energy, residual.sum(0), counts), residual
