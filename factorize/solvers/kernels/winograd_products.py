"""Integer products with half the multiplications, for processors that add much sooner than they multiply.

AMD's Zen 1 and Zen 2 have one unit that multiplies integers, and three that add them. So they take Winograd's form of
the inner product (1968), in which for each two coordinates

    x[0] * y[0] + x[1] * y[1] = (x[0] + y[1]) * (x[1] + y[0]) - x[0] * x[1] - y[0] * y[1]

The last two terms each belong to one vector, and are summed once for it. In integers the result is exact.
"""

from typing import Any

import numpy as np
from numba import njit

from factorize.solvers.kernels.integer_products import IntegerProducts
from factorize.solvers.kernels.simd import (
    LANES,
    TILE,
    add_pair_products,
    add_scaled,
    added,
    aligned_empty,
    prefetch,
    store,
    vectors_of,
)

_load, _repeat = vectors_of(TILE)
_CACHED_PAIRS = 64  # of a panel, which take 16 kB


@njit(nogil=True, cache=True)
def _own_terms(pairs: Any) -> np.ndarray:
    """Return each vector's own terms of Winograd's form, negated."""
    terms = np.empty(len(pairs), np.int32)
    for row, numbers in enumerate(pairs):
        total = np.int32(0)
        for half in range(np.uintp(len(numbers) // 2)):
            even, odd = numbers[half + half], numbers[half + half + np.uintp(1)]
            total = np.int32(total - np.int32(np.int16(even) * np.int16(odd)) - np.int32((even >> 16) * (odd >> 16)))
        terms[row] = total
    return terms


@njit(nogil=True, cache=True, _nrt=False)
def _multiply(rows: Any, panels: Any, sums: Any, out: Any) -> None:
    """`rows` and `panels` each have the pairs of int16, the steps and the own terms. A sum may wrap round on its way.

    A row at a time passes a part of a panel that stays in the first-level cache, so that an addition can read its atoms
    straight from there. That takes fewer instructions than to hold several rows' sums in registers.
    """
    (row_pairs, row_steps, row_terms), (atom_pairs, atom_steps, atom_terms) = rows, panels
    pairs, nothing = row_pairs.shape[1], _repeat(np.float32(0))
    for number, panel in enumerate(atom_pairs):
        for first in range(0, pairs, _CACHED_PAIRS):
            for row in range(len(out)):
                ahead = (first + _CACHED_PAIRS) * TILE + min(row, 2 * _CACHED_PAIRS) * 2 * LANES
                prefetch(panel, ahead)  # between them, the rows fetch the next part
                prefetch(panel, ahead + LANES)
                prefetch(out, row * out.shape[1] + number * TILE + first // _CACHED_PAIRS % 4 * LANES)
                own = row_pairs[row, first:]
                total = _load(sums, row * TILE) if first else _load(atom_terms, number * TILE)
                for half in range(np.uintp(min(_CACHED_PAIRS, pairs - first) // 2)):
                    even, odd, at = half + half, half + half + np.uintp(1), (first + 2 * np.intp(half)) * TILE
                    left = added(_repeat(own[even]), _load(panel, at + TILE), 16)
                    total = add_pair_products(total, left, added(_repeat(own[odd]), _load(panel, at), 16))
                if first + _CACHED_PAIRS < pairs:
                    store(sums, row * TILE, total)
                else:
                    total = added(total, _repeat(row_terms[row]), 32)
                    steps = add_scaled(nothing, row_steps[row], _load(atom_steps, number * TILE))
                    store(out, row * out.shape[1] + number * TILE, add_scaled(nothing, steps, total))


class WinogradProducts(IntegerProducts):
    largest = 2**14 - 1  # so that the sum of two coordinates fits 16 bits
    panel = TILE

    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._terms = np.empty(len(atoms), np.int32)
        super().__init__(atoms, threads)

    def _keep(self, pairs: np.ndarray, places: slice) -> None:
        super()._keep(pairs, places)
        self._terms[places] = _own_terms(pairs)

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        pairs, steps, _ = self._round(rows, 1)
        panels = self._panels[first // TILE :], self._steps[first:], self._terms[first:]
        out = aligned_empty((len(rows), len(self._steps) - first), np.float32)
        _multiply((pairs, steps, _own_terms(pairs)), panels, aligned_empty((len(rows), TILE), np.int32), out)
        return out
