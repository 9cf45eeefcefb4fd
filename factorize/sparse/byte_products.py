"""Rough inner products with all atoms in 8-bit integers, which AVX2 takes at twice the speed of those in 16 bits.

Their usual error is a 400th of the row's norm, but its bound is too wide to be of use. So they can choose atoms, and
can prove nothing about a code.
"""

from typing import Any

import numpy as np
from numba import njit

from factorize.sparse.integer_products import CACHED_BYTES, rounded
from factorize.sparse.simd import (
    LANES,
    TILE,
    add_byte_products,
    add_scaled,
    aligned_empty,
    load_double,
    repeat,
    repeat_double,
    store,
)
from factorize.sparse.threads import map_blocks

MOST_WIDTH = 1280  # in a wider vector, too many coordinates are rounded to zero
_LENGTH = 170  # of a vector before its rounding, so that a whole product fits 16 bits
# The instruction takes one side without a sign, so the atoms are shifted. Two of its products must fit 16 bits.
_SHIFT, _LARGEST_OF_AN_ATOM, _LARGEST_OF_A_ROW = 128, 127, 63
_ROWS, _PANEL = 6, 2 * LANES


@njit(nogil=True, cache=True, _nrt=False)
def _multiply(rows: Any, row_steps: Any, starts: Any, panels: Any, atom_steps: Any, out: Any) -> None:
    """`rows` has each pair of bytes twice in an int32. A sum may wrap round on its way, and still ends right."""
    pairs, nothing = rows.shape[1], repeat_double(np.float32(0))
    together = max(1, CACHED_BYTES // (2 * pairs * _PANEL))
    for group in range(0, len(panels), together):
        for first in range(0, len(rows), _ROWS):
            part, start = rows[first:], starts[first:]
            for number in range(group, min(group + together, len(panels))):
                a, b, c = repeat_double(start[0]), repeat_double(start[1]), repeat_double(start[2])
                d, e, f = repeat_double(start[3]), repeat_double(start[4]), repeat_double(start[5])
                for pair in range(np.uintp(pairs)):
                    panel = load_double(panels, (number * pairs + np.intp(pair)) * _PANEL)
                    a = add_byte_products(a, panel, repeat(part[0, pair]))
                    b = add_byte_products(b, panel, repeat(part[1, pair]))
                    c = add_byte_products(c, panel, repeat(part[2, pair]))
                    d = add_byte_products(d, panel, repeat(part[3, pair]))
                    e = add_byte_products(e, panel, repeat(part[4, pair]))
                    f = add_byte_products(f, panel, repeat(part[5, pair]))
                for row, total in enumerate((a, b, c, d, e, f), first):
                    steps = add_scaled(nothing, row_steps[row], load_double(atom_steps, number * _PANEL))
                    store(out, row * out.shape[1] + number * _PANEL, add_scaled(nothing, steps, total))


class ByteProducts:
    """The processor must have AVX2."""

    error = gram_error = np.inf

    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._steps = np.empty(len(atoms), np.float32)
        self._panels = aligned_empty((len(atoms) // _PANEL, atoms.shape[1] // 2, _PANEL), np.int16)

        def prepare(rows: slice) -> None:
            whole, self._steps[rows], _ = rounded(atoms[rows], _LENGTH, _LARGEST_OF_AN_ATOM)
            panels = (whole + _SHIFT).astype(np.uint8).view(np.int16).reshape(-1, _PANEL, atoms.shape[1] // 2)
            self._panels[rows.start // _PANEL : rows.stop // _PANEL] = panels.transpose(0, 2, 1)

        map_blocks(prepare, len(atoms), 4 * TILE, threads)

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        whole, steps, _ = rounded(rows, _LENGTH, _LARGEST_OF_A_ROW, _ROWS)
        twice = whole.astype(np.int8).view(np.uint16) * np.uint32(0x10001)
        starts = whole.sum(axis=1, dtype=np.int16) * np.int16(-_SHIFT)  # takes the shift out again
        out = np.empty((len(whole), len(self._steps) - first), np.float32)
        _multiply(twice, steps, starts, self._panels[first // _PANEL :], self._steps[first:], out)
        return out[: len(rows)]
