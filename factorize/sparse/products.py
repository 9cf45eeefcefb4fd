"""Inner products with all atoms, and the Gram matrix made of them, each with a bound on its error.

The active-set solver uses these only to choose atoms, and checks its answer exactly, so they may be rough. With
AVX-512 VNNI, or with AVX2 alone, products of 16-bit integers run at up to twice the speed of float32. With plain
AVX-512 or NEON they would be no faster, and BLAS takes them. With AMX they are in bfloat16, as `split_products` says.
"""

from typing import Any, Protocol

import numpy as np
from numba import njit

from factorize.sparse.amx import has_amx
from factorize.sparse.simd import (
    TILE,
    add_pair_products,
    add_scaled,
    aligned_empty,
    cpu_has,
    eight,
    gather,
    padded,
    store,
    vectors_of,
)
from factorize.sparse.split_products import STRIP, empty_strips, multiply_packed, pack_weights
from factorize.sparse.threads import map_blocks

# Vectors are scaled to this length before rounding: no coordinate overflows 16 bits, and no product 32.
LENGTH = 32_000
# The sums of six rows with a panel of atoms fill three quarters of the registers.
_ROWS, _PANEL = 6, 64 if cpu_has("avx512bw") else 16
_load, _repeat = vectors_of(_PANEL)
_CACHED_BYTES = 200_000  # of panels, which stay in the second-level cache while all rows pass
_GRAM_BLOCK = 3 * TILE
_FLOAT_STEPS = 16  # allowed for the rounding of a sum in floats


class Products(Protocol):
    error: float  # of a product, at most, as a share of the row's norm times the longest atom's

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        """`rows @ atoms[first:].T`, with zeros up to a whole tile of columns. `first` starts a tile."""


class FloatProducts:
    def __init__(self, atoms: np.ndarray) -> None:
        self._atoms = atoms
        self.error = _FLOAT_STEPS * float(np.finfo(atoms.dtype).eps)

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        return rows @ self._atoms[first:].T


@njit(nogil=True, cache=True, fastmath=True)
def _round_rows(rows: Any, out: Any, steps: Any) -> float:
    """Each row in multiples of its own step. Returns the longest error, as a share of its row's norm."""
    worst = 0.0
    for number in range(len(rows)):
        row, target, squares, errors = rows[number], out[number], 0.0, np.float32(0)
        for at in range(np.uintp(len(row))):  # with an unsigned index, the compiler uses vectors
            squares += np.float64(row[at]) * np.float64(row[at])
        steps[number] = np.sqrt(squares) / LENGTH
        scale = np.float32(1 / steps[number] if steps[number] > 1e-37 else 0)
        for at in range(np.uintp(len(row))):
            scaled = row[at] * scale
            whole = np.rint(scaled)
            target[at] = np.int32(whole)
            errors += (whole - scaled) * (whole - scaled)
        worst = max(worst, np.sqrt(errors) / LENGTH)
    return worst


@njit(nogil=True, cache=True, _nrt=False)
def _multiply(rows: Any, row_steps: Any, panels: Any, atom_steps: Any, out: Any) -> None:
    """`rows` is (rows, pairs) and `panels` is (panels, pairs, _PANEL), both of pairs of int16."""
    pairs, nothing = rows.shape[1], _repeat(np.float32(0))
    together = max(1, _CACHED_BYTES // (4 * pairs * _PANEL))
    for group in range(0, len(panels), together):
        for first in range(0, len(rows), _ROWS):
            part = rows[first:]
            for number in range(group, min(group + together, len(panels))):
                a = b = c = d = e = f = _repeat(np.int32(0))
                for pair in range(np.uintp(pairs)):
                    panel = _load(panels, (number * pairs + np.intp(pair)) * _PANEL)
                    a = add_pair_products(a, _repeat(part[0, pair]), panel)
                    b = add_pair_products(b, _repeat(part[1, pair]), panel)
                    c = add_pair_products(c, _repeat(part[2, pair]), panel)
                    d = add_pair_products(d, _repeat(part[3, pair]), panel)
                    e = add_pair_products(e, _repeat(part[4, pair]), panel)
                    f = add_pair_products(f, _repeat(part[5, pair]), panel)
                for row, total in enumerate((a, b, c, d, e, f), first):
                    steps = add_scaled(nothing, row_steps[row], _load(atom_steps, number * _PANEL))
                    store(out, row * out.shape[1] + number * _PANEL, add_scaled(nothing, steps, total))


class IntegerProducts:
    def __init__(self, atoms: np.ndarray) -> None:
        pairs, self._steps, error = self._round(atoms)
        self._panels = aligned_empty((len(atoms) // _PANEL, pairs.shape[1], _PANEL), np.int32)
        self._panels[:] = pairs[: len(atoms)].reshape(-1, _PANEL, pairs.shape[1]).transpose(0, 2, 1)
        # By Cauchy and Schwarz, with a row's own rounding taken at its worst: half a step in every coordinate.
        self.error = 1.01 * (error + np.sqrt(atoms.shape[1]) / (2 * LENGTH))

    @staticmethod
    def _round(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        count = padded(len(rows), _ROWS)
        whole, steps = np.zeros((count, rows.shape[1]), np.int16), np.zeros(count, np.float32)
        return whole.view(np.int32), steps, _round_rows(rows, whole, steps)

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        pairs, steps, _ = self._round(rows)
        panels = self._panels[first // _PANEL :]
        out = np.empty((len(pairs), len(panels) * _PANEL), np.float32)
        _multiply(pairs, steps, panels, self._steps[first:], out)
        return out[: len(rows)]


class AmxProducts:
    def __init__(self, atoms: np.ndarray, is_rough: bool = False) -> None:
        self._strips = empty_strips(len(atoms), atoms.shape[1], is_rough)
        pack_weights(self._strips, atoms, 0, 0)
        # bfloat16 is good to 2 ** -8. Both numbers are rounded, and a split product also lacks its fourth term.
        self.error = 1.01 * (2 * 2.0**-8 if is_rough else 3 * 2.0**-16) + _FLOAT_STEPS * 2.0**-23

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        return multiply_packed(rows, self._strips[first // STRIP :])


def prepare_products(atoms: np.ndarray, may_be_rough: bool = False) -> Products:
    """`atoms` is padded with zeros to whole tiles, both ways."""
    if atoms.dtype == np.float32 and has_amx():
        return AmxProducts(atoms, may_be_rough)
    integers_are_faster = cpu_has("avx512vnni") if cpu_has("avx512f") else cpu_has("avx2")
    return IntegerProducts(atoms) if atoms.dtype == np.float32 and integers_are_faster else FloatProducts(atoms)


@njit(nogil=True, cache=True, fastmath=True)
def _round_gram_block(gram: Any, block: Any, first: int) -> None:
    """Write `block`, the Gram rows from `first` on and from the diagonal rightwards, and its mirror image."""
    rows, columns = block.shape
    for row in range(rows):
        source, target = block[row], gram[first + row, first:]
        for at in range(np.uintp(columns)):
            target[at] = np.int32(np.rint(source[at] * block.dtype.type(LENGTH)))
    length, numbers = gram.shape[1], np.arange(len(gram))
    for column in range(first + rows, first + columns, 8):
        for row in range(first, first + rows, 8):
            square = gather(gram, eight(numbers, row, length), eight(numbers, column, 1))
            for entry in range(8):
                store(gram, (column + entry) * length + row, square[entry])


def rounded_gram(atoms: np.ndarray, products: Products, threads: int | None) -> np.ndarray:
    """Return the Gram matrix of atoms of unit length, times `LENGTH`, in int16."""
    # A spare cache line a row, so that rows which are read together do not compete for the same cache sets.
    gram = aligned_empty((len(atoms), len(atoms) + 32), np.int16)

    def fill(rows: slice) -> None:
        _round_gram_block(gram, products(atoms[rows], rows.start), rows.start)

    map_blocks(fill, len(atoms), _GRAM_BLOCK, threads)
    return gram
