"""Codes without the lasso's weak activations and shrinkage.

1. A non-negative lasso chooses the factors. Factor `j` has the penalty `penalty * weights[j]`.
2. Their activations are refitted by least squares.
3. An activation is dropped unless it is over `cut` times its factor's penalty. If any is, step 2 follows again.
"""

import numpy as np

from factorize.solvers.choice import make_solver
from factorize.solvers.problem import SparseCodes
from factorize.solvers.pruning import Pruner

CUT = 0.8


class RefitSolver:
    """A `Solver` whose violations are those of the lasso of step 1, each as a share of its factor's own penalty."""

    def __init__(self, atoms: np.ndarray, weights: np.ndarray, cut: float, solver: str) -> None:
        self._weights, self._cut, self._pruner = weights.astype(atoms.dtype), cut, Pruner(atoms)
        # An atom that is shorter by its weight needs an activation that is larger by it, and so pays that much more.
        self._lasso = make_solver(atoms / self._weights[:, None], solver)

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        found = self._lasso.solve(states, penalty, tol)
        self._pruner.prune(states, found.codes, float(self._cut * penalty) * self._weights, residual)
        return found
