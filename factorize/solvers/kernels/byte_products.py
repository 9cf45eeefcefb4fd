"""Rough inner products with all atoms in bytes, which x86 processors take at twice the speed of those in 16 bits.

Their usual error is a 400th of the row's norm or less, but its bound is too wide to be of use. So they can choose
atoms, and can prove nothing about a code.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import njit

from factorize.solvers.kernels.integer_products import CACHED_BYTES, LENGTH, PANEL, ROWS, multiply, rounded, woven
from factorize.solvers.kernels.simd import (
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
from factorize.threads import map_blocks

_SHIFT, _LARGEST_BYTE = 128, 127  # the instructions take one side without a sign, so the atoms are shifted
# AVX2 has sums of 16 bits, which bring these limits:
_LENGTH = 170  # of a vector before its rounding, so that a whole product fits
_LARGEST_OF_A_ROW = 63  # so that two products of bytes fit
MOST_WIDTH = 1280  # in a wider vector, too many coordinates are rounded to zero
_PANEL = 2 * LANES


@njit(nogil=True, cache=True)
def _multiply(rows: Any, row_steps: Any, starts: Any, panels: Any, atom_steps: Any, out: Any) -> None:
    """`rows` has each pair of bytes twice in an int32. A sum may wrap round on its way, and still ends right."""
    pairs, nothing, rows = rows.shape[1], repeat_double(np.float32(0)), woven(rows)
    together = max(1, CACHED_BYTES // (2 * pairs * _PANEL))
    for group in range(0, len(panels), together):
        for first in range(0, len(out), ROWS):
            part, start = rows[first // ROWS], starts[first:]
            for number in range(group, min(group + together, len(panels))):
                a, b, c = repeat_double(start[0]), repeat_double(start[1]), repeat_double(start[2])
                d, e, f = repeat_double(start[3]), repeat_double(start[4]), repeat_double(start[5])
                for pair in range(pairs):
                    panel = load_double(panels, (number * pairs + pair) * _PANEL)
                    a = add_byte_products(a, panel, repeat(part[ROWS * pair]))
                    b = add_byte_products(b, panel, repeat(part[ROWS * pair + 1]))
                    c = add_byte_products(c, panel, repeat(part[ROWS * pair + 2]))
                    d = add_byte_products(d, panel, repeat(part[ROWS * pair + 3]))
                    e = add_byte_products(e, panel, repeat(part[ROWS * pair + 4]))
                    f = add_byte_products(f, panel, repeat(part[ROWS * pair + 5]))
                for row, total in enumerate((a, b, c, d, e, f), first):
                    steps = add_scaled(nothing, row_steps[row], load_double(atom_steps, number * _PANEL))
                    store(out, row * out.shape[1] + number * _PANEL, add_scaled(nothing, steps, total))


def _prepare(atoms: np.ndarray, length: int, panels: np.ndarray, steps: np.ndarray, rows: slice) -> None:
    """Write these `rows` of the atoms into `panels` as shifted bytes, and their steps into `steps`."""
    whole, steps[rows], _ = rounded(atoms[rows], length, _LARGEST_BYTE)
    _, lanes, together = panels.shape
    own = (whole + _SHIFT).astype(np.uint8).view(panels.dtype).reshape(-1, together, lanes)
    panels[rows.start // together : rows.stop // together] = own.transpose(0, 2, 1)


class ByteProducts:
    """The processor must have AVX2."""

    error = gram_error = np.inf

    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._steps = np.empty(len(atoms), np.float32)
        self._panels = aligned_empty((len(atoms) // _PANEL, atoms.shape[1] // 2, _PANEL), np.int16)
        map_blocks(partial(_prepare, atoms, _LENGTH, self._panels, self._steps), len(atoms), 4 * TILE, threads)

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        whole, steps, _ = rounded(rows, _LENGTH, _LARGEST_OF_A_ROW, ROWS)
        twice = whole.astype(np.int8).view(np.uint16) * np.uint32(0x10001)
        starts = whole.sum(axis=1, dtype=np.int16) * np.int16(-_SHIFT)  # takes the shift out again
        out = np.empty((len(whole), len(self._steps) - first), np.float32)
        _multiply(twice, steps, starts, self._panels[first // _PANEL :], self._steps[first:], out)
        return out[: len(rows)]


class VnniByteProducts:
    """The processor must have AVX-512 VNNI. Its sums have 32 bits, so a vector may use the whole range of a byte."""

    error = gram_error = np.inf

    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._steps = np.empty(len(atoms), np.float32)
        self._panels = aligned_empty((len(atoms) // PANEL, atoms.shape[1] // 4, PANEL), np.uint32)
        map_blocks(partial(_prepare, atoms, LENGTH, self._panels, self._steps), len(atoms), 4 * TILE, threads)

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        whole, steps, _ = rounded(rows, LENGTH, _LARGEST_BYTE, ROWS)
        fours, starts = whole.astype(np.int8).view(np.uint32), whole.sum(axis=1, dtype=np.int32) * np.int32(-_SHIFT)
        out = np.empty((len(whole), len(self._steps) - first), np.float32)
        multiply(fours, steps, starts, self._panels[first // PANEL :], self._steps[first:], out)
        return out[: len(rows)]
