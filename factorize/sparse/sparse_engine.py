"""The learner's engine on a CPU: NumPy arrays, and codes that are never dense."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from scipy.sparse import csr_matrix

from factorize.sparse.engine import Moments
from factorize.sparse.problem import Solver
from factorize.sparse.refit_solver import RefitSolver
from factorize.sparse.solvers import make_solver
from factorize.sparse.threads import map_blocks


@njit(nogil=True, cache=True, fastmath=True)
def _pull(out: Any, bounds: Any, rows: Any, activations: Any, residual: Any) -> None:
    """Write `codes.T @ residual`. It reads four rows at once, which memory delivers sooner than one by one."""
    for factor in range(len(out)):
        target, first, stop = out[factor], bounds[factor], bounds[factor + 1]
        for entry in range(first, stop - 3, 4):
            a, b = residual[rows[entry]], residual[rows[entry + 1]]
            c, d = residual[rows[entry + 2]], residual[rows[entry + 3]]
            of_a, of_b, of_c, of_d = activations[entry : entry + 4]
            for at in range(np.uintp(len(target))):
                target[at] += of_a * a[at] + of_b * b[at] + of_c * c[at] + of_d * d[at]
        for entry in range(stop - (stop - first) % 4, stop):
            source, activation = residual[rows[entry]], activations[entry]
            for at in range(np.uintp(len(target))):
                target[at] += activation * source[at]


def moments_of(codes: csr_matrix, residual: np.ndarray, weights: np.ndarray) -> Moments:
    factors, columns = codes.shape[1], codes.tocsc()
    pull = np.zeros((factors, residual.shape[1]), residual.dtype)

    def fill(block: slice) -> None:
        _pull(pull[block], columns.indptr[block.start :], columns.indices, columns.data, residual)

    map_blocks(fill, factors, 256, None)
    total, energy = (np.bincount(codes.indices, codes.data**n, factors).astype(residual.dtype) for n in (1, 2))
    counts = np.array([len(residual), (np.diff(codes.indptr) * weights).sum(), weights.sum()])
    return Moments(pull, total, energy, residual.sum(0), counts)


@dataclass(frozen=True)
class SparseEngine:
    solver_name: str = "auto"
    library = np

    def to_device(self, array: np.ndarray) -> np.ndarray:
        return array.copy()

    to_host = to_device

    def solver(self, atoms: np.ndarray) -> Solver:
        return make_solver(atoms, self.solver_name)

    def refit_solver(self, atoms: np.ndarray, weights: np.ndarray | None, cut: float) -> Solver:
        return RefitSolver(atoms, np.ones(len(atoms)) if weights is None else weights, cut, self.solver_name)

    def residual(self, solver: Solver, states: np.ndarray, penalty: float, tol: float) -> np.ndarray:
        solver.solve(states, penalty, tol, residual := np.empty(states.shape, np.float32))
        return residual

    def moments(
        self, solver: Solver, states: np.ndarray, weights: np.ndarray, penalty: float, tol: float
    ) -> tuple[Moments, np.ndarray]:
        residual = np.empty(states.shape, np.float32)
        return moments_of(solver.solve(states, penalty, tol, residual).codes, residual, weights), residual
