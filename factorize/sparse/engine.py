"""Where the learner's arrays live, and the sums over a batch that a step of learning needs."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

import numpy as np
from numba import njit

from factorize.sparse.problem import Solver
from factorize.sparse.solvers import make_solver, takes_fista
from factorize.sparse.threads import map_blocks

Array = Any  # of the engine's library


@dataclass(frozen=True)
class Moments:
    """All are sums over states, so those of several ranks add up."""

    pull: Array  # (factors, width): codes.T @ residual, the objective's downhill direction
    total: Array  # (factors,) activations
    energy: Array  # (factors,) their squares
    residual: Array  # (width,)
    counts: Array  # (3,) states; weighted non-zeros; weights


class Engine(Protocol):
    @property
    def library(self) -> ModuleType:
        """NumPy or torch. The learner keeps to the functions that they share."""

    def place(self, array: np.ndarray) -> Array: ...

    def fetch(self, array: Array) -> np.ndarray: ...

    def solver(self, atoms: Array) -> Solver: ...

    def moments(
        self, atoms: Array, states: np.ndarray, weights: np.ndarray, penalty: float, tol: float
    ) -> tuple[Moments, Array]:
        """Code the states. Returns their sums, and their residuals."""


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
    """NumPy on the CPU, with codes that are never dense."""

    solver_name: str = "auto"

    @property
    def library(self) -> ModuleType:
        return np

    def place(self, array: np.ndarray) -> np.ndarray:
        return array.copy()

    fetch = place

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


def make_engine(factors: int, solver: str = "auto", device: str = "cpu") -> Engine:
    if takes_fista(factors, solver, device):
        from factorize.sparse.dense_engine import DenseEngine

        return DenseEngine(device)
    return SparseEngine(solver)
