"""Compiled operations on one state or one gradient, shared by the CPU kernels. Rows are padded to whole tiles."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from factorize.solvers.kernels import simd

# Reading this many rows in parallel is twice as fast as one by one. A list of rows needs this many spare entries.
STREAMS = 8
_LAST_BIT = -(2**63)
PASSING = 0.95  # the share of the tolerance that a code must meet, so that it also passes in another precision


class Block(NamedTuple):
    """The states that one thread is solving, each with its code so far."""

    states: np.ndarray  # (rows, padded width)
    residuals: np.ndarray  # (rows, padded width)
    counts: np.ndarray  # (rows,) the number of non-zeros
    members: np.ndarray  # (rows, capacity) factor numbers, with the support first
    codes: np.ndarray  # (rows, capacity)
    violation: np.ndarray  # (rows,) NaN while a row is unfinished, and infinite if the kernel gave up on it


@simd.helper
def is_in_range(length: float, penalty: float) -> bool:
    """Say whether float32 can hold the inner products of a vector of this length. If not, a kernel gives up."""
    return length < np.inf and max(length, penalty) > 1e-15


@simd.helper
def pad_support(factors: Any, weights: Any, count: int) -> None:
    """Append `STREAMS` entries of weight zero to a list of `count` factors."""
    for entry in range(count, count + STREAMS):
        factors[entry], weights[entry] = factors[max(count - 1, 0)], 0


@simd.helper
def form_residual(residual: Any, state: Any, atoms: Any, factors: Any, activations: Any, count: int) -> None:
    """Write `state - code @ atoms` to `residual`. The code's `count` factors must be padded by `pad_support`."""
    length = len(state)
    for first in range(0, max(count, 1), STREAMS):
        source = residual if first else state
        rows, weights = simd.eight(factors, first, length), simd.eight(activations, first, np.float32(-1))
        for at in range(0, length, 2 * simd.LANES):
            total = simd.load_double(source, at)
            for entry in range(STREAMS):
                total = simd.add_scaled(total, weights[entry], simd.load_double(atoms, rows[entry] + at))
            simd.store(residual, at, total)


@simd.helper
def dot(vector: Any, matrix: Any, row: int) -> Any:
    length = len(vector)
    a = b = simd.repeat(vector.dtype.type(0))
    for at in range(0, length, 2 * simd.LANES):
        a = simd.add_scaled(a, simd.load(vector, at), simd.load(matrix, row * length + at))
        b = simd.add_scaled(b, simd.load(vector, at + simd.LANES), simd.load(matrix, row * length + at + simd.LANES))
    return simd.add_up(simd.add_scaled(a, 1.0, b))


@simd.helper
def dots(out: Any, vector: Any, atoms: Any, factors: Any, count: int) -> None:
    """Write the inner products of `vector` with the first `count` of `factors`, and up to three spare values."""
    length = len(vector)
    for first in range(0, count, 4):
        rows = simd.eight(factors, first, length)
        a = b = c = d = simd.repeat(vector.dtype.type(0))
        for at in range(0, length, simd.LANES):
            part = simd.load(vector, at)
            a, b = (
                simd.add_scaled(a, part, simd.load(atoms, rows[0] + at)),
                simd.add_scaled(b, part, simd.load(atoms, rows[1] + at)),
            )
            c, d = (
                simd.add_scaled(c, part, simd.load(atoms, rows[2] + at)),
                simd.add_scaled(d, part, simd.load(atoms, rows[3] + at)),
            )
        out[first], out[first + 1], out[first + 2], out[first + 3] = (
            simd.add_up(a),
            simd.add_up(b),
            simd.add_up(c),
            simd.add_up(d),
        )


@simd.helper
def count_above(values: Any, bound: float) -> int:
    counts = simd.repeat_double(np.int32(0))
    for at in range(0, len(values), 2 * simd.LANES):
        counts = simd.add_above(counts, simd.load_double(values, at), bound)
    return simd.add_up(counts)


@simd.helper
def list_above(indices: Any, count: int, values: Any, bound: float) -> int:
    """Append the indices of `values` above `bound` to `count` indices. Return the new count, or -1 on overflow."""
    for at in range(0, len(values), simd.TILE):
        bits = 0
        for part in range(0, simd.TILE, simd.LANES):
            bits |= simd.above(simd.load(values, at + part), bound) << part
        end = count + simd.count_bits(bits)
        if end > len(indices) - simd.LANES:
            return -1
        # Always write four indices, because the CPU would often mispredict a branch on their number.
        while True:
            for entry in range(4):
                indices[np.uintp(count + entry)] = at + simd.lowest_bit(bits | _LAST_BIT)
                bits &= bits - 1
            count += 4
            if count >= end:
                break
        count = end
    return count


@simd.helper
def bound_for(values: Any, low: float, high: float, wanted: int) -> float:
    """Return a bound between `low` and `high` that about `wanted` of the values exceed, by bisection."""
    for _ in range(24):
        middle = low + (high - low) / 3
        count = count_above(values, middle)
        if count > wanted + wanted // 4:
            low = middle
        elif count < wanted - wanted // 4:
            high = middle
        else:
            return middle
    return low


@simd.helper
def extend_gram(gram: Any, table: Any, members: Any, old_size: int, size: int) -> None:
    """Add the new members' rows and columns to the working set's `gram`, from their rows of the full `table`.

    It works in squares of size `STREAMS`, so `gram` and `members` need that many spare entries.
    """
    length, stride = table.shape[1], gram.shape[1]
    for first in range(old_size, size, STREAMS):
        rows = simd.eight(members, first, length)
        for other in range(0, min(first + STREAMS, size), STREAMS):
            square = simd.gather(table, rows, simd.eight(members, other, 1))
            mirrored = simd.transposed(square)
            for entry in range(STREAMS):
                simd.store(gram, (other + entry) * stride + first, square[entry])
                simd.store(gram, (first + entry) * stride + other, mirrored[entry])


@njit(nogil=True, cache=True)
def listed_codes(block: Any, shares: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the factors and activations of all rows of a `Block`, sorted by factor within each row."""
    indices, dense = np.empty(block.counts.sum(), np.int32), np.zeros_like(shares)
    values, support, filled = np.empty(len(indices), dense.dtype), np.empty(len(dense) + 2 * simd.LANES, np.uint32), 0
    for row in range(len(block.counts)):
        for entry in range(block.counts[row]):
            factor = block.members[row, entry]
            dense[factor] = block.codes[row, entry] * shares[factor]
        block.counts[row] = list_above(support, 0, dense, 0.0)
        for factor in support[: block.counts[row]]:
            indices[filled], values[filled], dense[factor] = factor, dense[factor], 0
            filled += 1
    return indices[:filled], values[:filled]
