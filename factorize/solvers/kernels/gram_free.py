"""The compiled loop of the active-set solver for large dictionaries, which keeps no Gram matrix.

A round starts by multiplying the residual with all atoms. It adds the atoms of largest gradient to the working set,
and runs coordinate descent on the residual itself. No gradient can have changed by more than the residual has moved
since the multiplication. So after a small move, it is enough to check the few doubtful atoms one by one.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from factorize.solvers.kernels.rows import (
    PASSING,
    bound_for,
    count_above,
    dot,
    dots,
    form_residual,
    is_in_range,
    list_above,
    pad_support,
)
from factorize.solvers.kernels.simd import LANES, add_scaled, helper, load, load_double, store

_FEWEST_ADMITTED = 80
_NEAR = 0.05  # an atom whose gradient is within this share of the penalty of zero may soon be a violator
_ROUGH_TOL = 0.1
_DOTS_A_PRODUCT = 48  # one separate inner product takes as long as this many inside a matrix multiplication
_RELAXATION = 1.1
_MAX_SWEEPS = 300
_MAX_CHECKS = 8


class Scratch(NamedTuple):
    before: np.ndarray  # (padded width,) the residual at the start of the round
    doubted: np.ndarray  # (padded factors + LANES,) factors whose gradient is computed exactly
    exact: np.ndarray  # (padded factors + LANES,) their inner products with the residual


@helper
def _add_row(vector: Any, weight: Any, matrix: Any, row: int) -> None:
    length = len(vector)
    for at in range(0, length, 2 * LANES):
        store(vector, at, add_scaled(load_double(vector, at), weight, load_double(matrix, row * length + at)))


@helper
def _descend(tables: Any, members: Any, code: Any, size: int, residual: Any, penalty: float, goal: float) -> None:
    """Run coordinate descent on the working set, until a whole sweep finds no violation above `goal`."""
    for _ in range(_MAX_SWEEPS):
        worst = 0.0
        for member in range(np.uintp(size)):
            factor, old = members[member], code[member]
            gradient = dot(residual, tables.atoms, factor) - penalty * tables.shares[factor]
            violation = (abs(gradient) if old > 0 else gradient) / tables.shares[factor]
            worst = max(worst, violation)
            if violation > goal / 4:
                code[member] = max(old + _RELAXATION * gradient, 0)
                _add_row(residual, old - code[member], tables.atoms, factor)
        if worst <= goal:
            return


@helper
def _support_first(members: Any, code: Any, size: int) -> int:
    count = 0
    for member in range(size):
        if code[member] > 0:
            members[count], members[member] = members[member], members[count]
            code[count], code[member] = code[member], code[count]
            count += 1
    return count


@helper
def _subtract_penalties(correlations: Any, shares: Any, penalty: float) -> None:
    for at in range(0, len(correlations), LANES):
        store(correlations, at, add_scaled(load(correlations, at), -penalty, load(shares, at)))


@helper
def _admitting_bound(outside: Any, near: float, length: float, wanted: int) -> float:
    """Return the gradient above which atoms are admitted: `near`, unless far more than `wanted` atoms exceed that."""
    return bound_for(outside, near, length, wanted) if count_above(outside, near) > wanted + wanted // 4 else near


@helper
def _round(
    tables: Any, block: Any, scratch: Any, row: int, outside: Any, error: float, penalty: float, tol: float
) -> Any:
    """Improve one code from `outside = residual @ atoms.T`. Return its violation, or NaN if it needs more rounds."""
    members, code, residual, size = block.members[row], block.codes[row], block.residuals[row], block.counts[row]
    _subtract_penalties(outside, tables.shares, penalty)
    for at in range(0, len(residual), LANES):
        store(scratch.before, at, load(residual, at))
    for member in range(size):
        outside[members[member]] = -np.inf
    length = np.sqrt(dot(residual, residual, 0))
    if not is_in_range(length, penalty):
        return np.inf
    bound = _admitting_bound(outside, -_NEAR * penalty * tables.least_share, length, max(_FEWEST_ADMITTED, size))
    # While many violators are still outside the working set, an accurate solution on it would be wasted.
    goal = (max(tol, _ROUGH_TOL) if bound > 0 else 0.8 * tol) * penalty
    old_size, size = size, list_above(members, size, outside, bound)
    for _ in range(_MAX_CHECKS):
        if size < 0:
            return np.inf
        for member in range(old_size, size):
            code[member], outside[members[member]] = 0, -np.inf
        _descend(tables, members, code, size, residual, penalty, goal)
        block.counts[row] = count = _support_first(members, code, size)
        if bound > 0:
            break
        moved = 0.0
        for at in range(len(residual)):
            moved += (residual[at] - scratch.before[at]) ** 2
        hidden = 1.01 * np.sqrt(moved) + error * length
        # Another round would remove the doubt that comes from the move, but not the multiplication's own error.
        needless = count_above(outside, -hidden) - count_above(outside, -1.5 * error * length)
        if needless > LANES + len(outside) // _DOTS_A_PRODUCT:
            break
        for member in range(size):
            scratch.doubted[member], scratch.exact[member] = members[member], code[member]
        pad_support(scratch.doubted, scratch.exact, count)
        form_residual(residual, block.states[row], tables.atoms, scratch.doubted, scratch.exact, count)
        for member in range(count, size):
            scratch.doubted[member] = members[member]
        doubted = list_above(scratch.doubted, size, outside, -hidden)
        dots(scratch.exact, residual, tables.atoms, scratch.doubted, doubted)
        worst, old_size = 0.0, size
        for entry in range(doubted):
            gradient = scratch.exact[entry] / tables.shares[scratch.doubted[entry]] - penalty
            worst = max(worst, abs(gradient) if entry < count else gradient)
            if entry >= old_size and gradient > 0 and size < len(members) - LANES:
                members[size] = scratch.doubted[entry]
                size += 1
        if worst <= PASSING * tol * penalty:
            return worst / penalty
    return np.nan


@njit(nogil=True, cache=True, error_model="numpy")
def take_round(
    tables: Any, block: Any, scratch: Any, rows: Any, correlations: Any, error: float, penalty: float, tol: float
) -> None:
    """Improve the codes of these `rows`, given their residuals' `correlations`, which are overwritten."""
    for at, row in enumerate(rows):
        block.violation[row] = _round(tables, block, scratch, row, correlations[at], error, penalty, tol)


@njit(nogil=True, cache=True, error_model="numpy")
def take_only_round(tables: Any, block: Any, correlations: Any, penalty: float) -> None:
    """Code each row roughly, on the atoms that correlate most with its state. No violation is computed."""
    for row, outside in enumerate(correlations):
        members, code, residual = block.members[row], block.codes[row], block.residuals[row]
        _subtract_penalties(outside, tables.shares, penalty)
        length, near = np.sqrt(dot(residual, residual, 0)), -_NEAR * penalty * tables.least_share
        size = max(0, list_above(members, 0, outside, _admitting_bound(outside, near, length, _FEWEST_ADMITTED)))
        code[:size] = 0
        _descend(tables, members, code, size, residual, penalty, _ROUGH_TOL * penalty)
        block.counts[row] = _support_first(members, code, size)
