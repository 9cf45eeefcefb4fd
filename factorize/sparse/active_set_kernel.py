"""The compiled loop of the active-set solver: one state at a time, on a small working set of atoms.

Each round admits the atoms of largest gradient to the working set, runs coordinate descent on their sub-Gram
matrix, and refreshes the gradient of all other atoms from the Gram rows of the support.

The Gram matrix is rounded to 16-bit integers, which halves the memory traffic that bounds this loop, so a gradient
taken from it is only good to within a known error. The last check therefore forms the true residual, and takes from
it the gradient of every atom that this error could hide. Should that check fail, descent goes on from the true
gradients, which removes the rounding's effect as iterative refinement does.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from factorize.sparse.products import LENGTH, gram_column
from factorize.sparse.simd import (
    LANES,
    TILE,
    above,
    add_pair_products,
    add_scaled,
    add_up,
    count_bits,
    load,
    lowest_bit,
    prefetch,
    repeat,
    store,
)

_STREAMS = 8
_FEWEST_ADMITTED = 30
_NEAR = 0.03
_RELAXATION = 1.1
_MAX_ROUNDS = 100
_MAX_SWEEPS = 300

# Helpers allocate nothing, so they can do without the reference counts that numba would keep at every call.
_helper = njit(nogil=True, cache=True, error_model="numpy", _nrt=False, forceinline=True)


class Tables(NamedTuple):
    """What the kernel knows of a dictionary."""

    atoms: np.ndarray  # (padded factors, padded width)
    squared_norms: np.ndarray  # (padded factors,)
    gram: np.ndarray  # (padded factors, padded factors), int16, in multiples of `unit`
    gram_pairs: np.ndarray  # the same memory as int32
    unit: float
    longest: float  # of the atoms' norms
    error: float  # of a correlation or a Gram entry before its rounding, as a share of the two norms


class WorkingSet(NamedTuple):
    """One thread's scratch memory. Arrays of `capacity` have one entry for each member of the working set."""

    start: np.ndarray  # (padded factors,) the gradient at a zero code; -inf for members and padding
    outside: np.ndarray  # (padded factors,) the gradient now; -inf likewise
    dense: np.ndarray  # (padded factors,) zeros, except while a code is put in order
    members: np.ndarray  # (capacity,) factors
    columns: np.ndarray  # (capacity,) their places in a row of the whole Gram matrix
    code: np.ndarray  # (capacity,)
    gradient: np.ndarray  # (capacity,)
    inverse: np.ndarray  # (capacity,) 1 / squared norm
    gram: np.ndarray  # (capacity, capacity) int16
    support: np.ndarray  # (capacity + LANES,) factors
    weights: np.ndarray  # (capacity + LANES,) their activations
    whole: np.ndarray  # (capacity + LANES,) and those as integers
    residual: np.ndarray  # (padded width,)


@_helper
def _form_residual(tables: Any, work: Any, state: Any, count: int) -> None:
    length = len(state)
    for at in range(0, length, LANES):
        store(work.residual, at, load(state, at))
    for first in range(0, count, _STREAMS):
        for at in range(0, length, 2 * LANES):
            left, right = load(work.residual, at), load(work.residual, at + LANES)
            for entry in range(np.uintp(first), np.uintp(first + _STREAMS)):
                row, weight = work.support[entry] * length + at, -work.weights[entry]
                left = add_scaled(left, weight, load(tables.atoms, row))
                right = add_scaled(right, weight, load(tables.atoms, row + LANES))
            store(work.residual, at, left)
            store(work.residual, at + LANES, right)


@_helper
def _refresh(tables: Any, work: Any, count: int) -> None:
    """The gradient outside the working set, from the support's Gram rows and its activations as integers."""
    length = tables.gram_pairs.shape[1]
    for first in range(0, max(count, 1), _STREAMS):
        source, entries = work.outside if first else work.start, range(np.uintp(first), np.uintp(first + _STREAMS))
        step = 1e-300
        for entry in entries:
            step += work.weights[entry] / LENGTH
        for entry in entries:
            work.whole[entry] = np.int32(work.weights[entry] / step + 0.5)
        scale = work.code.dtype.type(-step * tables.unit)
        for at in range(0, len(work.outside) // 2, LANES):
            low = high = repeat(np.int32(0))
            for entry in entries:
                pairs = load(tables.gram_pairs, work.support[entry] * length + at)
                low = add_pair_products(low, pairs, repeat(work.whole[entry]))
                high = add_pair_products(high, pairs, repeat(np.int32(work.whole[entry] << 16)))
            store(work.outside, 2 * at, add_scaled(load(source, 2 * at), scale, low))
            store(work.outside, 2 * at + LANES, add_scaled(load(source, 2 * at + LANES), scale, high))


@_helper
def _dot(vector: Any, matrix: Any, row: int) -> Any:
    length = len(vector)
    a = b = repeat(vector.dtype.type(0))
    for at in range(0, length, 2 * LANES):
        a = add_scaled(a, load(vector, at), load(matrix, row * length + at))
        b = add_scaled(b, load(vector, at + LANES), load(matrix, row * length + at + LANES))
    return add_up(add_scaled(a, 1.0, b))


@_helper
def _count_above(values: Any, bound: float) -> int:
    count = 0
    for at in range(0, len(values), LANES):
        count += count_bits(above(load(values, at), bound))
    return count


@_helper
def _tile_above(values: Any, at: int, bound: float) -> int:
    bits = 0
    for part in range(0, TILE, LANES):
        bits |= above(load(values, at + part), bound) << part
    return bits


@_helper
def _cut(values: Any, low: float, high: float, wanted: int) -> float:
    """A bound between `low` and `high` that about `wanted` of the values exceed, by bisection."""
    for _ in range(24):
        middle = low + (high - low) / 3
        count = _count_above(values, middle)
        if count > wanted + wanted // 4:
            low = middle
        elif count < wanted - wanted // 4:
            high = middle
        else:
            return middle
    return low


@_helper
def _admit(tables: Any, work: Any, size: int, bound: float) -> int:
    """Add the atoms whose gradient exceeds `bound`. Returns the new size, or -1 if there is no room."""
    for at in range(0, len(work.outside), TILE):
        bits = _tile_above(work.outside, at, bound)
        while bits:
            factor = at + lowest_bit(bits)
            bits &= bits - 1
            if size == len(work.members):
                return -1
            work.members[size], work.columns[size] = factor, gram_column(factor)
            for line in range(0, tables.gram.shape[1], 2 * LANES):
                prefetch(tables.gram, factor * tables.gram.shape[1] + line)
            work.code[size] = 0
            work.gradient[size] = work.outside[factor]
            work.inverse[size] = 1 / tables.squared_norms[factor]
            work.start[factor] = work.outside[factor] = -np.inf
            size += 1
    return size


@_helper
def _gather(tables: Any, work: Any, old_size: int, size: int) -> None:
    """Extend the sub-Gram matrix from the new members' rows alone, which symmetry allows."""
    for member in range(np.uintp(old_size), np.uintp(size)):
        factor = work.members[member]
        for other in range(np.uintp(size)):
            work.gram[member, other] = tables.gram[factor, work.columns[other]]
    for other in range(np.uintp(old_size)):
        for member in range(np.uintp(old_size), np.uintp(size)):
            work.gram[other, member] = work.gram[member, other]


@_helper
def _descend(tables: Any, work: Any, size: int, goal: float) -> bool:
    """Coordinate descent on the working set, until no member's violation exceeds `goal`."""
    real = work.code.dtype.type
    stride = work.gram.shape[1]
    for _ in range(_MAX_SWEEPS):
        for member in range(np.uintp(size)):
            old = work.code[member]
            new = max(old + real(_RELAXATION) * work.inverse[member] * work.gradient[member], real(0))
            if new == old:
                continue
            work.code[member] = new
            row, weight = np.intp(member) * stride, (old - new) * real(tables.unit)
            for at in range(0, size, LANES):
                store(work.gradient, at, add_scaled(load(work.gradient, at), weight, load(work.gram, row + at)))
        violators = 0
        for member in range(np.uintp(size)):
            gradient = work.gradient[member]
            violators += (gradient > real(goal)) | ((gradient < -real(goal)) & (work.code[member] > 0))
        if violators == 0:
            return True
    return False


@_helper
def _list_support(work: Any, size: int) -> tuple[int, float]:
    count, total = 0, 0.0
    for member in range(np.uintp(size)):
        work.support[np.uintp(count)] = work.members[member]
        work.weights[np.uintp(count)] = work.code[member]
        count += work.code[member] > 0
        total += work.code[member]
    for entry in range(count, count + _STREAMS):
        work.support[entry], work.weights[entry] = work.support[max(count - 1, 0)], 0
    return count, total


@_helper
def _check(tables: Any, work: Any, state: Any, size: int, count: int, penalty: float, error: float) -> float:
    """The true violation, times the penalty. Leaves the true residual and gradients in `work`."""
    _form_residual(tables, work, state, count)
    worst = 0.0
    for member in range(size):
        if work.code[member] > 0 or work.gradient[member] > -error:
            gradient = _dot(work.residual, tables.atoms, work.members[member]) - penalty
            work.gradient[member] = gradient
            worst = max(worst, abs(gradient) if work.code[member] > 0 else gradient)
    for at in range(0, len(work.outside), TILE):
        bits = _tile_above(work.outside, at, -error)
        while bits:
            factor = at + lowest_bit(bits)
            bits &= bits - 1
            work.outside[factor] = _dot(work.residual, tables.atoms, factor) - penalty
            worst = max(worst, work.outside[factor])
    return worst


@_helper
def _solve(tables: Any, work: Any, state: Any, penalty: float, tol: float) -> tuple[int, float]:
    """Returns the size of the support, which is left in `work`, and the violation; infinity for giving up."""
    goal = tol * penalty
    aim = 0.8 * goal  # the rest is room for the rounding of the Gram matrix
    reach = tables.longest * np.sqrt(_dot(state, state, 0))  # no correlation is larger
    # For each unit of activation: the error of a Gram entry, of its rounding, and of rounding the activations.
    drift = tables.error * tables.longest**2 + tables.unit * (1 + _STREAMS / 2)
    size, count, total, settled = 0, 0, 0.0, True
    for _ in range(_MAX_ROUNDS):
        violators = _count_above(work.outside, aim)
        if violators == 0 and settled:
            worst = _check(tables, work, state, size, count, penalty, tables.error * reach + drift * total)
            if worst <= 0.95 * goal:  # so that it also passes when computed in another precision
                return count, worst / penalty
        wanted = max(_FEWEST_ADMITTED, count // 3)
        crowded = violators > wanted + wanted // 2
        old_size = size
        size = _admit(tables, work, size, _cut(work.outside, 0.0, reach, wanted) if crowded else -_NEAR * penalty)
        if size < 0:
            break
        _gather(tables, work, old_size, size)
        # While many atoms still wait outside, an accurate answer on the working set would be wasted.
        settled = violators <= wanted // 2
        if not _descend(tables, work, size, aim if settled else max(goal, 0.2 * penalty)):
            settled = False
        count, total = _list_support(work, size)
        _refresh(tables, work, count)
    return count, np.inf


@njit(nogil=True, cache=True, error_model="numpy")
def solve_block(
    tables: Any, work: Any, states: Any, correlations: Any, factors: int, penalty: float, tol: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Code `states` (rows, padded width), and overwrite them with their residuals.

    Returns each row's count of non-zeros, their factors and activations in order, and each row's violation.
    """
    rows = len(states)
    counts, violation = np.zeros(rows, np.int32), np.zeros(rows)
    indices = np.empty(rows * len(work.members), np.int32)
    values = np.empty(len(indices), states.dtype)
    start, outside, dense, shift = work.start, work.outside, work.dense, states.dtype.type(penalty)
    start[factors:] = -np.inf
    outside[factors:] = -np.inf
    filled = 0
    for row in range(rows):
        state = states[row]
        for factor in range(factors):
            start[factor] = outside[factor] = correlations[row, factor] - shift
        count, violation[row] = _solve(tables, work, state, penalty, tol)
        for at in range(0, len(state), LANES):
            store(state, at, load(work.residual, at))
        counts[row] = count
        for entry in range(count):
            dense[work.support[entry]] = work.weights[entry]
        for at in range(0, len(dense), TILE):
            bits = _tile_above(dense, at, 0.0)
            while bits:
                factor = at + lowest_bit(bits)
                bits &= bits - 1
                indices[filled], values[filled] = factor, dense[factor]
                dense[factor] = 0
                filled += 1
    return counts, indices[:filled].copy(), values[:filled].copy(), violation
