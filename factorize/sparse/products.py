"""Inner products with all atoms, and the Gram matrix made of them, each with a bound on its error.

The active-set solver uses these only to choose atoms, and checks its answer exactly, so they may be rough. On a
CPU with AVX-512 VNNI, products of 16-bit integers run at twice the speed of float32. Elsewhere BLAS takes them.
"""

from typing import Any, Protocol

import numpy as np
from numba import njit

from factorize.sparse.simd import (
    LANES,
    TILE,
    add_pair_products,
    add_scaled,
    aligned_zeros,
    cpu_has,
    load,
    padded,
    repeat,
    store,
)
from factorize.sparse.threads import map_blocks

# Vectors are scaled to this length before rounding: no coordinate overflows 16 bits, and no product 32.
LENGTH = 32_000
_ROWS = 6  # with a tile of four vectors, 24 sums stay in registers
_GRAM_BLOCK = 3 * TILE


class Products(Protocol):
    error: float  # of a product, at most, as a share of the row's norm times the longest atom's

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        """`rows @ atoms[first:].T`, with zeros up to a whole tile of columns. `first` starts a tile."""


class FloatProducts:
    def __init__(self, atoms: np.ndarray) -> None:
        self._atoms = atoms
        self.error = 16 * float(np.finfo(atoms.dtype).eps)

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        return rows @ self._atoms[first:].T


@njit(nogil=True, cache=True, fastmath=True)
def _round_rows(rows: Any, out: Any, steps: Any) -> float:
    """Each row in multiples of its own step. Returns the longest error, as a share of its row's norm."""
    worst = 0.0
    for number in range(len(rows)):
        row, target, squares, errors = rows[number], out[number], 0.0, np.float32(0)
        for value in row:
            squares += np.float64(value) * value
        steps[number] = np.sqrt(squares) / LENGTH
        scale = np.float32(1 / steps[number] if steps[number] > 1e-37 else 0)
        for at in range(len(row)):
            whole = np.rint(row[at] * scale)
            target[at] = np.int32(whole)
            errors += (whole - row[at] * scale) ** 2
        worst = max(worst, np.sqrt(errors) / LENGTH)
    return worst


@njit(nogil=True, cache=True, _nrt=False, forceinline=True)
def _add_row(sums: Any, pair: Any, tile: Any) -> Any:
    pairs = repeat(pair)
    a, b = add_pair_products(sums[0], pairs, tile[0]), add_pair_products(sums[1], pairs, tile[1])
    return a, b, add_pair_products(sums[2], pairs, tile[2]), add_pair_products(sums[3], pairs, tile[3])


@njit(nogil=True, cache=True, _nrt=False)
def _multiply(rows: Any, row_steps: Any, tiles: Any, atom_steps: Any, out: Any) -> None:
    """`rows` is (rows, pairs) and `tiles` is (tiles, pairs, TILE), both of pairs of int16."""
    pairs, zero, nothing = rows.shape[1], repeat(np.int32(0)), repeat(np.float32(0))
    for number in range(len(tiles)):
        for first in range(0, len(rows), _ROWS):
            a = b = c = d = e = f = (zero, zero, zero, zero)
            part = rows[first:]
            for pair in range(np.uintp(pairs)):
                at = (number * pairs + np.intp(pair)) * TILE
                tile = (
                    load(tiles, at),
                    load(tiles, at + LANES),
                    load(tiles, at + 2 * LANES),
                    load(tiles, at + 3 * LANES),
                )
                a, b = _add_row(a, part[0, pair], tile), _add_row(b, part[1, pair], tile)
                c, d = _add_row(c, part[2, pair], tile), _add_row(d, part[3, pair], tile)
                e, f = _add_row(e, part[4, pair], tile), _add_row(f, part[5, pair], tile)
            for row, sums in enumerate((a, b, c, d, e, f), first):
                for part_number, total in enumerate(sums):
                    column = number * TILE + part_number * LANES
                    steps = add_scaled(nothing, row_steps[row], load(atom_steps, column))
                    store(out, row * out.shape[1] + column, add_scaled(nothing, steps, total))


class IntegerProducts:
    def __init__(self, atoms: np.ndarray) -> None:
        pairs, self._steps, error = self._round(atoms)
        self._tiles = aligned_zeros((len(atoms) // TILE, pairs.shape[1], TILE), np.int32)
        self._tiles[:] = pairs[: len(atoms)].reshape(-1, TILE, pairs.shape[1]).transpose(0, 2, 1)
        # By Cauchy and Schwarz, with a row's own rounding taken at its worst: half a step in every coordinate.
        self.error = 1.01 * (error + np.sqrt(atoms.shape[1]) / (2 * LENGTH))

    @staticmethod
    def _round(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        count = padded(len(rows), _ROWS)
        whole, steps = np.zeros((count, rows.shape[1]), np.int16), np.zeros(count, np.float32)
        return whole.view(np.int32), steps, _round_rows(rows, whole, steps)

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        pairs, steps, _ = self._round(rows)
        tiles = self._tiles[first // TILE :]
        out = np.empty((len(pairs), len(tiles) * TILE), np.float32)
        _multiply(pairs, steps, tiles, self._steps[first:], out)
        return out[: len(rows)]


def prepare_products(atoms: np.ndarray) -> Products:
    """`atoms` is padded with zeros to whole tiles, both ways."""
    return IntegerProducts(atoms) if atoms.dtype == np.float32 and cpu_has("avx512vnni") else FloatProducts(atoms)


@njit(nogil=True, cache=True, _nrt=False, forceinline=True)
def gram_column(factor: Any) -> Any:
    """Where a factor stands in a row of the Gram matrix: beside the one 16 later, so that the low halves of a
    vector of pairs are 16 factors in a row, and the high halves the next 16."""
    return (factor & ~31) | (factor & 15) << 1 | (factor >> 4 & 1)


@njit(nogil=True, cache=True, fastmath=True, _nrt=False)
def _round_gram_block(gram: Any, block: Any, first: int, unit: float) -> None:
    """Write `block`, the Gram rows from `first` on and from the diagonal rightwards, and its mirror image."""
    rows, columns = block.shape
    scale = block.dtype.type(1 / unit)
    for row in range(rows):
        source, target = block[row], gram[first + row, first:]
        for at in range(np.uintp(0), np.uintp(columns), np.uintp(2 * LANES)):
            for lane in range(np.uintp(LANES)):
                target[at + lane + lane] = np.int32(np.rint(source[at + lane] * scale))
                target[at + lane + lane + np.uintp(1)] = np.int32(np.rint(source[at + lane + np.uintp(LANES)] * scale))
    for corner in range(first + rows, first + columns, 8):
        for row in range(first, first + rows):
            place = np.uintp(gram_column(row))
            for column in range(corner, corner + 8):
                gram[np.uintp(column), place] = gram[np.uintp(row), np.uintp(gram_column(column))]


def rounded_gram(atoms: np.ndarray, products: Products, unit: float, threads: int | None) -> np.ndarray:
    """In int16 multiples of `unit`, with each row in the order of `gram_column`."""
    # A spare cache line a row, so that rows which are read together do not compete for the same cache sets.
    gram = aligned_zeros((len(atoms), len(atoms) + 2 * LANES), np.int16)

    def fill(rows: slice) -> None:
        _round_gram_block(gram, products(atoms[rows], rows.start), rows.start, unit)

    map_blocks(fill, len(atoms), _GRAM_BLOCK, threads)
    return gram
