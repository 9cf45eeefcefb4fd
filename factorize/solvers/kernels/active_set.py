"""The compiled loop of the active-set solver, which solves one state at a time on a small working set of atoms.

Each round adds the atoms of largest gradient to the working set, and runs coordinate descent on their Gram matrix.
It then updates the gradient of all other atoms from the Gram rows of the support. In a large dictionary, that is left
out if the residual has hardly moved: no gradient can have changed by more, so the check below only doubts more atoms.

Memory traffic limits this loop, so the Gram matrix is rounded to 16-bit integers. A gradient that is computed from it
has a known maximum error. The last check therefore computes the exact residual, and from it the exact gradient of
every *doubted* atom: one whose violation this error could hide. If that check fails, descent continues from the exact
gradients, which removes the effect of rounding as iterative refinement does.

The check reads a whole atom for each non-zero. So the check of a code that will probably pass is deferred to
`slices.check_together`, which checks a whole block several times as fast. The few codes that fail are solved again.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from factorize.solvers.kernels import simd
from factorize.solvers.kernels.products import LENGTH
from factorize.solvers.kernels.rows import (
    PASSING,
    STREAMS,
    bound_for,
    count_above,
    dot,
    dots,
    extend_gram,
    form_residual,
    is_in_range,
    list_above,
    pad_support,
)

_FIRST_ADMITTED = 12  # a state's largest correlations are mostly with similar atoms, few of which stay active
_FEWEST_ADMITTED = 34
_NEAR = 0.03
_RELAXATION = 1.1
_LIKELY_DOUBT = 12  # if the bound on a gradient's error is below this many tolerances, a code seldom fails its check
_REFRESH_GAIN = 8  # one number of a separate inner product takes as long as this many of the Gram matrix
_MAX_ROUNDS = 100
_MAX_SWEEPS = 300


class Tables(NamedTuple):
    """The arrays that the kernel needs for one dictionary."""

    atoms: np.ndarray  # (padded factors, padded width)
    slices: np.ndarray  # (slices, padded factors, TILE) the atoms by slices; empty for a large dictionary
    shares: np.ndarray  # (padded factors,) each atom's multiple of the penalty; inf for padding and zero atoms
    gram: np.ndarray  # (padded factors, padded factors) int16, times `LENGTH`
    least_share: float
    gram_error: float  # the largest error of a Gram entry before it is rounded


class WorkingSet(NamedTuple):
    """One thread's scratch memory. Arrays of `capacity` have one entry for each member of the working set."""

    start: np.ndarray  # (padded factors,) the gradient at a zero code; -inf for members and padding
    outside: np.ndarray  # (padded factors,) the current gradient; -inf for members and padding
    doubted: np.ndarray  # (padded factors + spare,) factors whose gradient is computed exactly
    exact: np.ndarray  # (padded factors + spare,) their inner products with the residual
    members: np.ndarray  # (capacity,) factors
    code: np.ndarray  # (capacity,)
    gradient: np.ndarray  # (capacity,)
    before: np.ndarray  # (2, capacity) the code and the gradient before the latest descent
    shares: np.ndarray  # (capacity,)
    gram: np.ndarray  # (capacity, capacity) int16
    support: np.ndarray  # (capacity + LANES,) factors
    weights: np.ndarray  # (capacity + LANES,) their activations
    fractions: np.ndarray  # (LANES,) int16
    residual: np.ndarray  # (padded width,)


@simd.helper
def _refresh(tables: Any, work: Any, count: int) -> None:
    """Update the gradient outside the working set, from a weighted int16 mean of the support's Gram rows."""
    length = tables.gram.shape[1]
    for first in range(0, max(count, 1), STREAMS):
        source, total = work.outside if first else work.start, 1e-300
        for entry in range(np.uintp(STREAMS)):
            total += work.weights[first + entry]
        for entry in range(np.uintp(STREAMS)):
            work.fractions[entry] = np.int32(work.weights[first + entry] / total * 32767 + 0.5)
        rows, fractions = simd.eight(work.support, first, length), simd.eight(work.fractions, 0, 1)
        scale = work.code.dtype.type(-total / LENGTH * 32768 / 32767)
        for at in range(0, len(work.outside), 2 * simd.LANES):
            mean = simd.repeat_double(np.int16(0))
            for entry in range(STREAMS):
                row = simd.load_double(tables.gram, rows[entry] + at)
                mean = simd.add_fractions(mean, simd.repeat_double(np.int16(fractions[entry])), row)
            simd.store(work.outside, at, simd.add_scaled(simd.load_double(source, at), scale, mean))


@simd.helper
def _admit(tables: Any, work: Any, old_size: int, bound: float) -> int:
    """Add the atoms whose gradient exceeds `bound` to the working set. Return its new size, or -1 if it is full."""
    size = list_above(work.members, old_size, work.outside, bound)
    for member in range(old_size, size):
        factor = work.members[member]
        work.code[member], work.gradient[member], work.shares[member] = 0, work.outside[factor], tables.shares[factor]
        work.start[factor] = work.outside[factor] = -np.inf
    return size


@simd.helper
def _step_four(work: Any, first: Any, size: int) -> None:
    """Take a coordinate step for four members in turn, and then update the gradient of all members.

    Each step depends on the one before. Here that costs only a few scalar operations, and no branch.
    """
    real, code, gradient, gram = work.code.dtype.type, work.code[first:], work.gradient[first:], work.gram[first:]
    relaxation, unit = real(_RELAXATION), real(-1 / LENGTH)
    one, two, three = first + np.uintp(1), first + np.uintp(2), first + np.uintp(3)
    a = max(relaxation * gradient[0], -code[0])
    b = max(relaxation * gradient[1] + a * (relaxation * unit * real(gram[0, one])), -code[1])
    c = relaxation * gradient[2] + a * (relaxation * unit * real(gram[0, two]))
    c = max(c + b * (relaxation * unit * real(gram[1, two])), -code[2])
    d = (
        relaxation * gradient[3]
        + a * (relaxation * unit * real(gram[0, three]))
        + b * (relaxation * unit * real(gram[1, three]))
    )
    d = max(d + c * (relaxation * unit * real(gram[2, three])), -code[3])
    code[0], code[1], code[2], code[3] = code[0] + a, code[1] + b, code[2] + c, code[3] + d
    stride = gram.shape[1]
    for at in range(0, size, simd.LANES):
        total = simd.load(work.gradient, at)
        for row, step in enumerate((a, b, c, d)):
            total = simd.add_scaled(total, step * unit, simd.load(gram, row * stride + at))
        simd.store(work.gradient, at, total)


@simd.helper
def _descend(work: Any, size: int, goal: float) -> bool:
    """Run coordinate descent on the working set. Return whether all its violations have fallen to `goal`."""
    real = work.code.dtype.type
    simd.store(work.code, size, simd.repeat(real(0)))  # padding for the last vector, which never changes
    simd.store(work.gradient, size, simd.repeat(real(-np.inf)))
    for _ in range(_MAX_SWEEPS):
        for four in range(np.uintp((size + 3) // 4)):
            _step_four(work, np.uintp(4) * four, size)
        violators = 0
        for at in range(0, size, simd.LANES):
            gradient, shares = simd.load(work.gradient, at), simd.load(work.shares, at)
            too_low = ~simd.above(simd.add_scaled(gradient, goal, shares), 0) & simd.above(simd.load(work.code, at), 0)
            violators |= simd.above(simd.add_scaled(gradient, -goal, shares), 0) | too_low
        if violators == 0:
            return True
    return False


@simd.helper
def _remember(work: Any, size: int) -> None:
    for at in range(0, size, simd.LANES):
        simd.store(work.before[0], at, simd.load(work.code, at))
        simd.store(work.before[1], at, simd.load(work.gradient, at))


@simd.helper
def _move(work: Any, size: int, drift: float) -> float:
    """Return a bound on how far the residual has moved since `_remember`. `drift` is the error of a Gram entry."""
    square, total = 0.0, 0.0
    for member in range(np.uintp(size)):
        step = np.float64(work.code[member]) - work.before[0, member]
        square += step * (work.before[1, member] - work.gradient[member])
        total += abs(step)
    return 1.01 * np.sqrt(max(square, 0) + drift * total**2)


@simd.helper
def _list_support(work: Any, size: int) -> tuple[int, float]:
    count, total = 0, 0.0
    for member in range(np.uintp(size)):
        work.support[np.uintp(count)] = work.members[member]
        work.weights[np.uintp(count)] = work.code[member]
        count += work.code[member] > 0
        total += work.code[member]
    pad_support(work.support, work.weights, count)
    return count, total


@simd.helper
def _check(tables: Any, work: Any, state: Any, size: int, count: int, penalty: float, error: float) -> float:
    """Return the exact violation times the penalty, and leave the exact residual and gradients in `work`."""
    form_residual(work.residual, state, tables.atoms, work.support, work.weights, count)
    doubted = 0
    for member in range(np.uintp(size)):
        work.doubted[np.uintp(doubted)] = work.members[member]
        doubted += (work.code[member] > 0) | (work.gradient[member] > -error)
    inside, doubted = doubted, list_above(work.doubted, doubted, work.outside, -error)
    dots(work.exact, work.residual, tables.atoms, work.doubted, doubted)
    worst, entry = 0.0, 0
    for member in range(np.uintp(size)):
        if entry < inside and work.doubted[entry] == work.members[member]:
            gradient = work.gradient[member] = work.exact[entry] - penalty * work.shares[member]
            worst = max(worst, (abs(gradient) if work.code[member] > 0 else gradient) / work.shares[member])
            entry += 1
    for entry in range(inside, doubted):
        factor = work.doubted[entry]
        work.outside[factor] = work.exact[entry] - penalty * tables.shares[factor]
        worst = max(worst, work.outside[factor] / tables.shares[factor])
    return worst


@simd.helper
def _list_doubted(work: Any, size: int, count: int, doubt: float, members: Any) -> int:
    """List the doubted atoms in `members`, after the support. Return the total count, or -1 if they do not fit."""
    for member in range(np.uintp(size)):
        members[np.uintp(count)] = work.members[member]
        count += (work.code[member] == 0) & (work.gradient[member] > -doubt)
    return list_above(members, count, work.outside, -doubt)


@simd.helper
def _solve(
    tables: Any, work: Any, state: Any, members: Any, error: float, penalty: float, tol: float, may_defer: bool
) -> tuple[int, int, float]:
    """Solve one state into `work`. Return the size of the support, the count of doubted `members`, and the violation.

    The violation is NaN if the check is deferred, and infinite if the kernel gives up.
    """
    goal = tol * penalty
    aim = 0.8 * goal  # the rest is a margin for the rounding of the Gram matrix
    state_norm = np.sqrt(dot(state, state, 0))  # no correlation is larger
    # This is the error per unit of activation: from a Gram entry, its rounding, and the rounding of activations.
    drift = tables.gram_error + (1 + STREAMS) / LENGTH
    size, settled, moved = 0, True, 0.0  # `moved` bounds the residual's move since `outside` was updated
    count, total = _list_support(work, size)
    if not is_in_range(state_norm, penalty):
        return 0, 0, np.inf
    for _ in range(_MAX_ROUNDS):
        violators = count_above(work.outside, aim * tables.least_share)
        if violators == 0 and settled:
            doubt = error * state_norm + drift * total + moved
            if may_defer and doubt <= _LIKELY_DOUBT * goal:
                doubted = _list_doubted(work, size, count, doubt, members)
                if doubted >= 0:
                    return count, doubted, np.nan
            worst = _check(tables, work, state, size, count, penalty, doubt)
            if worst <= PASSING * goal:
                return count, 0, worst / penalty
        wanted = max(_FEWEST_ADMITTED, 2 * count // 3) if count else _FIRST_ADMITTED
        crowded = violators > wanted + wanted // 2
        old_size = size
        size = _admit(
            tables,
            work,
            size,
            bound_for(work.outside, 0.0, state_norm, wanted) if crowded else -_NEAR * penalty * tables.least_share,
        )
        if size < 0:
            break
        extend_gram(work.gram, tables.gram, work.members, old_size, size)
        # While many violators are still outside the working set, an accurate solution on it would be wasted.
        settled = violators <= wanted
        _remember(work, size)
        if not _descend(work, size, aim if settled else max(goal, 0.2 * penalty)):
            settled = False
        count, total = _list_support(work, size)
        moved += _move(work, size, drift)
        affordable = 0 if len(tables.slices) else count * len(work.outside) // (_REFRESH_GAIN * len(state))
        if not (settled and affordable and count_above(work.outside, -moved) < affordable):
            _refresh(tables, work, count)
            moved = 0.0
    return count, 0, np.inf


@njit(nogil=True, cache=True, error_model="numpy")
def solve_rows(
    tables: Any,
    work: Any,
    block: Any,
    rows: Any,
    correlations: Any,
    error: float,
    penalty: float,
    tol: float,
    may_defer: bool,
) -> np.ndarray:
    """Solve these `rows` of a `Block`, given the `correlations` of all its states, whose relative error is `error`.

    With `may_defer`, a code that will probably pass gets the violation NaN, and is left for `check_together`. Return
    the `doubted` argument of that function.
    """
    start, outside, shift = work.start, work.outside, block.states.dtype.type(penalty)
    doubted = np.zeros(len(block.states), np.int32)
    for row in rows:
        for at in range(0, len(start), simd.LANES):
            gradient = simd.add_scaled(
                simd.load(correlations, row * len(start) + at), -shift, simd.load(tables.shares, at)
            )
            simd.store(start, at, gradient)
            simd.store(outside, at, gradient)
        block.counts[row], doubted[row], block.violation[row] = _solve(
            tables, work, block.states[row], block.members[row], error, penalty, tol, may_defer
        )
        for entry in range(block.counts[row]):
            block.members[row, entry], block.codes[row, entry] = work.support[entry], work.weights[entry]
        if not np.isnan(block.violation[row]):
            for at in range(0, len(work.residual), simd.LANES):
                simd.store(block.residuals[row], at, simd.load(work.residual, at))
    return doubted
