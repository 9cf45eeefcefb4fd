"""Fitting an encoder to its atoms: the penalty, and for refitted codes a weight of it for each factor.

A weight is in proportion to `-log` of the share of states on which the factor fires, which is the cost of naming it.
So a rare factor needs more evidence than a common one, and a general factor is not crowded out by those under it.
"""

from dataclasses import dataclass

import numpy as np

from factorize.learning.learner import TOL, make_engine
from factorize.learning.penalty import find_penalty
from factorize.solvers.choice import make_solver
from factorize.solvers.problem import Solver
from factorize.solvers.refit_solver import CUT

THRESHOLD_STATES = 8192  # that are enough for counting how often each factor fires
_COMMONEST = 0.3  # a factor that fires more often gets the weight of this share, which keeps its penalty above zero
_TRIAL_STATES = 512
_ROUGH = 0.02  # the share of the sparsity to which so few states can find a penalty


def make_refit_solver(
    atoms: np.ndarray, weights: np.ndarray | None, solver: str, device: str, cut: float = CUT
) -> Solver:
    engine = make_engine(solver, device)
    return engine.refit_solver(engine.to_device(atoms), weights, cut)


@dataclass(frozen=True)
class Thresholds:
    """What an encoder needs beside its atoms."""

    penalty: float
    weights: np.ndarray | None = None  # (factors,) for refitted codes; the median factor has the weight 1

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
    trial, even = states[:: max(1, len(states) // _TRIAL_STATES)], make_refit_solver(atoms, None, solver, device)
    if sparsity is not None:
        penalty = find_penalty(even, trial, sparsity, penalty, _ROUGH)
    fired = even.solve(states, penalty, TOL).codes.getnnz(axis=0)
    costs = -np.log(np.minimum((fired + 1) / (len(states) + 1), _COMMONEST))
    weights = (costs / np.median(costs)).astype(np.float32)
    if sparsity is not None:
        weighted = make_refit_solver(atoms, weights, solver, device)
        penalty = find_penalty(weighted, trial, sparsity, penalty, _ROUGH)
        if within < _ROUGH:
            penalty = find_penalty(weighted, states, sparsity, penalty, within)
    return Thresholds(penalty, weights)
