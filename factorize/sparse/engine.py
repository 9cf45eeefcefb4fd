"""Where the learner's arrays live, and the sums over a batch that a step of learning needs."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from factorize.sparse.problem import Solver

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

    def to_device(self, array: np.ndarray) -> Array: ...

    def to_host(self, array: Array) -> np.ndarray: ...

    def solver(self, atoms: Array) -> Solver: ...

    def moments(
        self, atoms: Array, states: np.ndarray, weights: np.ndarray, penalty: float, tol: float
    ) -> tuple[Moments, Array]:
        """Code the states. Returns their sums, and their residuals."""
