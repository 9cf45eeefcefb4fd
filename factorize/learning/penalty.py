"""Finding the penalty at which codes have a given mean number of non-zeros."""

import math

import numpy as np

from factorize.solvers.problem import Solver

_MAX_TRIES = 16
# Non-zeros fall about as `penalty ** -1.4` for transformers' states. It is a first guess that the search corrects.
SLOPE = -1.4


def guess_penalty(states: np.ndarray, atoms: np.ndarray, sparsity: float) -> float:
    """The correlation that `sparsity` atoms exceed. It errs high, where codes are quick to find."""
    correlations = np.abs(states[:256] @ atoms.T)
    share = min(0.5, 2 * sparsity / len(atoms))
    return float(np.quantile(correlations, 1 - share) or correlations.max() / 2 or 1.0)


def find_penalty(solver: Solver, states: np.ndarray, sparsity: float, start: float, within: float) -> float:
    """By the secant method on logarithms. Where no penalty comes `within` that share, the nearest one tried."""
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
        # States of low rank never reach the target, and there is no point in chasing it towards zero.
        at = max(at + float(np.clip(-excess / slope, -1, 1)), math.log(start) - 7)
        if at == tries[-1][0]:
            break
    return math.exp(min(tries, key=lambda attempt: abs(attempt[1]))[0])
