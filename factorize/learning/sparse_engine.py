"""The learner's engine on a CPU: NumPy arrays, and codes that are never dense."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from factorize.learning.engine import Moments
from factorize.solvers.choice import make_solver
from factorize.solvers.kernels.slices import sparse_times_dense
from factorize.solvers.problem import Solver
from factorize.solvers.refit_solver import RefitSolver


def moments_of(codes: csr_matrix, residual: np.ndarray, weights: np.ndarray) -> Moments:
    total, energy = (np.bincount(codes.indices, codes.data**n, codes.shape[1]).astype(residual.dtype) for n in (1, 2))
    counts = np.array([len(residual), (np.diff(codes.indptr) * weights).sum(), weights.sum()])
    return Moments(sparse_times_dense(codes.T.tocsr(), residual), total, energy, residual.sum(0), counts)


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
