"""The learner's engine, which holds its arrays, encodes a batch and computes the sums that a learning step needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from factorize.devices import on_host
from factorize.learning.penalty import LEARNING_TOL
from factorize.solvers.active_set import RoughSolver
from factorize.solvers.choice import make_refit_solver, make_solver
from factorize.solvers.kernels.slices import sparse_times_dense
from factorize.solvers.problem import Solver

Array = Any  # a NumPy array or a torch tensor, depending on the engine


@dataclass(frozen=True)
class Moments:
    """Sums over a batch of states. The sums of several ranks can be added."""

    pull: Array  # (factors, width) codes.T @ residual, the objective's downhill direction
    total: Array  # (factors,) activations
    energy: Array  # (factors,) squared activations
    residual: Array  # (width,)
    counts: Array  # (3,) states; weighted non-zeros; weights


@dataclass(frozen=True)
class Engine:
    """The engine for a CPU, with NumPy arrays and sparse codes. `DenseEngine` is its subclass for torch."""

    solver_name: str = "auto"
    device: str = "cpu"
    library = np  # the learner uses only functions that both NumPy and torch have

    def to_device(self, array: np.ndarray) -> Array:
        return array.copy()

    def to_host(self, array: Array) -> np.ndarray:
        return on_host(array).copy()

    def solver(self, atoms: Array) -> Solver:
        return make_solver(atoms, self.solver_name, self.device)

    def rough_solver(self, atoms: Array) -> Solver:
        """Return a solver for residuals, whose codes need not be exact. Only the CPU's own solver has such a form."""
        return self.solver(atoms) if self.solver_name == "spams" else RoughSolver(atoms)

    def refit_solver(self, atoms: Array, weights: np.ndarray | None = None) -> Solver:
        return make_refit_solver(atoms, weights, self.solver_name, self.device)

    def encode(self, solver: Any, states: Array, penalty: float) -> tuple[Any, Array]:
        """Return the codes and the residuals of `states`, which may be on the host or on the engine's device."""
        residual = np.empty(states.shape, np.float32)
        return solver.solve(states, penalty, LEARNING_TOL, residual).codes, residual

    def moments(self, solver: Any, states: Array, weights: Array, penalty: float) -> tuple[Moments, Array]:
        """Encode a batch, and return its sums and its residuals."""
        codes, residual = self.encode(solver, states, penalty)
        total, energy = (np.bincount(codes.indices, codes.data**n, codes.shape[1]).astype(np.float32) for n in (1, 2))
        counts = np.array([len(residual), (np.diff(codes.indptr) * weights).sum(), weights.sum()])
        return Moments(sparse_times_dense(codes.T.tocsr(), residual), total, energy, residual.sum(0), counts), residual
