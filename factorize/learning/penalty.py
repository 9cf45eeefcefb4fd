"""Finding the penalty that gives codes a target sparsity, and each factor's weight for refitted codes."""

import math

import numpy as np

from factorize.solvers.choice import make_refit_solver
from factorize.solvers.problem import Solver

LEARNING_TOL = 5e-2  # the solver's tolerance during learning; a batch's noise is far larger than this error
ACCURACY = 0.005  # the relative error of the sparsity that is allowed for a dictionary's final penalty
WEIGHT_STATES = 8192  # enough states to count how often each factor fires
# For transformers' states, non-zeros fall about as `penalty ** -1.4`. The search starts from this and corrects it.
SLOPE = -1.4

_MAX_TRIES = 16
_MOST_FREQUENT = 0.3  # firing frequencies are capped at this, which keeps every factor's penalty above zero
_TRIAL_STATES = 512
_TRIAL_ACCURACY = 0.02  # the relative accuracy of the sparsity that so few states allow


def guess_penalty(states: np.ndarray, atoms: np.ndarray, sparsity: float) -> float:
    """Return a penalty that about `sparsity` correlations of a state exceed. It errs high, where solving is fast."""
    correlations = np.abs(states[:256] @ atoms.T)
    share = min(0.5, 2 * sparsity / len(atoms))
    return float(np.quantile(correlations, 1 - share) or correlations.max() / 2 or 1.0)


def find_penalty(solver: Solver, states: np.ndarray, sparsity: float, start: float, within: float = ACCURACY) -> float:
    """Return the penalty that gives a mean of `sparsity` non-zeros, with a relative error of at most `within`.

    It uses the secant method on logarithms. If no penalty is accurate enough, it returns the best that it tried.
    """
    tries: list[tuple[float, float]] = []  # log penalty, and log of non-zeros over the target
    at, slope = math.log(start), SLOPE
    for _ in range(_MAX_TRIES):
        nonzeros = solver.solve(states, math.exp(at), 1e-2).codes.nnz / len(states)
        excess = math.log(max(nonzeros / sparsity, 1e-2))
        tries.append((at, excess))
        if abs(excess) <= within:
            break
        if len(tries) > 1:
            slope = min(-0.05, (excess - tries[-2][1]) / (at - tries[-2][0]))
        # States of low rank never reach the target, so the penalty is not followed all the way to zero.
        at = max(at + float(np.clip(-excess / slope, -1, 1)), math.log(start) - 7)
        if at == tries[-1][0]:
            break
    return math.exp(min(tries, key=lambda attempt: abs(attempt[1]))[0])


def fit_weighted_penalty(
    atoms: np.ndarray,
    states: np.ndarray,
    sparsity: float | None,
    penalty: float,
    solver: str,
    device: str,
    within: float = ACCURACY,
) -> tuple[float, np.ndarray]:
    """Return the penalty for refitted codes, and each factor's weight (factors,). The median weight is 1.

    A weight is proportional to `-log` of the factor's firing frequency, which is the cost in bits of naming it. So a
    rare factor needs more evidence than a common one, and specific factors do not crowd out a general one.
    With a `sparsity`, the search of `find_penalty` starts from `penalty`. Without one, `penalty` is kept.
    """
    trial, unweighted = states[:: max(1, len(states) // _TRIAL_STATES)], make_refit_solver(atoms, None, solver, device)
    if sparsity is not None:
        penalty = find_penalty(unweighted, trial, sparsity, penalty, _TRIAL_ACCURACY)
    fired = unweighted.solve(states, penalty, LEARNING_TOL).codes.getnnz(axis=0)
    costs = -np.log(np.minimum((fired + 1) / (len(states) + 1), _MOST_FREQUENT))
    weights = (costs / np.median(costs)).astype(np.float32)
    if sparsity is not None:
        weighted = make_refit_solver(atoms, weights, solver, device)
        penalty = find_penalty(weighted, trial, sparsity, penalty, _TRIAL_ACCURACY)
        if within < _TRIAL_ACCURACY:
            penalty = find_penalty(weighted, states, sparsity, penalty, within)
    return penalty, weights
