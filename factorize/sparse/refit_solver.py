"""Codes without the lasso's weak activations and shrinkage.

1. A non-negative lasso chooses the factors. Factor `j` has the penalty `penalty * weights[j]`.
2. An activation is dropped unless it is over `cut` times its factor's penalty.
3. The others are refitted by non-negative least squares.

A weight is in proportion to `-log` of the share of states on which the factor fires, which is the cost of naming it.
So a rare factor needs more evidence than a common one, and a general factor is not crowded out by those under it.
"""

from dataclasses import dataclass

import numpy as np

from factorize.sparse.learner import TOL
from factorize.sparse.penalty import find_penalty
from factorize.sparse.problem import SparseCodes
from factorize.sparse.refit import refit
from factorize.sparse.solvers import make_solver
from factorize.sparse.threads import map_blocks

CUT = 0.5
THRESHOLD_STATES = 8192  # that are enough for counting how often each factor fires
_COMMONEST = 0.3  # a factor that fires more often gets the weight of this share, which keeps its penalty above zero
_MOST_TABLE_FACTORS = 8192  # whose Gram matrix takes 256 MiB
_TRIAL_STATES = 512
_ROUGH = 0.02  # the share of the sparsity to which so few states can find a penalty


def _gram(atoms: np.ndarray) -> np.ndarray:
    gram = np.empty((len(atoms), len(atoms)), atoms.dtype)
    map_blocks(lambda rows: np.matmul(atoms[rows], atoms.T, out=gram[rows]), len(atoms), 256, None)
    return gram


class RefitSolver:
    """A `Solver` whose violations are those of the lasso of step 1, each as a share of its factor's own penalty."""

    def __init__(
        self, atoms: np.ndarray, weights: np.ndarray | None, solver: str, device: str, cut: float = CUT
    ) -> None:
        self._atoms, self._cut = atoms, cut
        # An atom that is shorter by its weight needs an activation that is larger by it, and so pays that much more.
        scaled = atoms if weights is None else atoms / weights.astype(atoms.dtype)[:, None]
        self._lasso = make_solver(scaled, solver, device)
        self._weights = np.ones(len(atoms), atoms.dtype) if weights is None else weights.astype(atoms.dtype)
        self._gram = _gram(atoms) if len(atoms) <= _MOST_TABLE_FACTORS else None

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        chosen = self._lasso.solve(states, penalty, tol)
        kept, weights = chosen.codes, self._weights[chosen.codes.indices]
        kept.data /= weights
        kept.data[kept.data <= self._cut * penalty * weights] = 0
        kept.eliminate_zeros()
        codes = refit(states, self._atoms, kept, gram=self._gram)
        if residual is not None:

            def subtract(rows: slice) -> None:
                residual[rows] = states[rows] - codes[rows] @ self._atoms

            map_blocks(subtract, len(states), 512, None)
        return SparseCodes(codes, chosen.violation)


@dataclass(frozen=True)
class Thresholds:
    """What an encoder needs beside its atoms."""

    penalty: float
    weights: np.ndarray | None = None  # (factors,) for a `RefitSolver`; the median factor has the weight 1

    def parameters(self) -> dict[str, np.ndarray]:
        """Return the arrays that the encoder stores."""
        if self.weights is None:
            return {}
        return {"penalty_weights": self.weights.astype(np.float32), "cut": np.array(CUT, np.float32)}


def fit_encoder(
    encoder: str,
    atoms: np.ndarray,
    states: np.ndarray,
    sparsity: float | None,
    penalty: float,
    solver: str,
    device: str,
    within: float = 0.005,
) -> Thresholds:
    """Fit an encoder to `states`. For `refit`, that weighs each factor by how often it fires on them.

    With a `sparsity`, also find the penalty that gives it to `within` that share. The search starts from `penalty`.
    """
    if encoder != "refit":
        if sparsity is not None:
            penalty = find_penalty(make_solver(atoms, solver, device), states, sparsity, penalty, within)
        return Thresholds(penalty)
    trial, even = states[:: max(1, len(states) // _TRIAL_STATES)], RefitSolver(atoms, None, solver, device)
    if sparsity is not None:
        penalty = find_penalty(even, trial, sparsity, penalty, _ROUGH)
    fired = even.solve(states, penalty, TOL).codes.getnnz(axis=0)
    costs = -np.log(np.minimum((fired + 1) / (len(states) + 1), _COMMONEST))
    weights = (costs / np.median(costs)).astype(np.float32)
    if sparsity is not None:
        weighted = RefitSolver(atoms, weights, solver, device)
        penalty = find_penalty(weighted, trial, sparsity, penalty, _ROUGH)
        if within < _ROUGH:
            penalty = find_penalty(weighted, states, sparsity, penalty, within)
    return Thresholds(penalty, weights)
