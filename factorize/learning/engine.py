"""Where the learner's arrays live, and the sums over a batch that a step of learning needs."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from factorize.solvers.problem import Solver

Array = Any  # of the engine's library


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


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

    def to_device(self, array: np.ndarray) -> Array: ...

    def to_host(self, array: Array) -> np.ndarray: ...

    def solver(self, atoms: Array) -> Solver: ...

    def refit_solver(self, atoms: Array, weights: np.ndarray | None, cut: float) -> Solver:
        """Return a solver for the codes that `refit_solver` defines. No `weights` means that all are 1."""

    def residual(self, solver: Any, states: Array, penalty: float, tol: float) -> Array:
        """Return what the codes of one of this engine's solvers leave of the states, which may be NumPy's."""

    def moments(self, solver: Any, states: Array, weights: Array, penalty: float, tol: float) -> tuple[Moments, Array]:
        """Code the states likewise. Returns their sums, and their residuals."""
