"""Inner products of vectors with all atoms, and the Gram matrix, each with a bound on its error.

The active-set solver uses these only to choose atoms, and checks its answer exactly, so they may be approximate. With
AVX-512 VNNI, or with AVX2 alone, matrix multiplication in 16-bit integers is up to twice as fast as in float32. With
plain AVX-512 or NEON it is no faster, so BLAS is used.
"""

from typing import Any

import numpy as np
from numba import njit

from factorize.solvers.kernels import simd
from factorize.threads import map_blocks

# Vectors are scaled to this length before rounding, so no coordinate overflows 16 bits and no inner product 32 bits.
LENGTH = 32_000
_PANEL = 64 if simd.cpu_has("avx512bw") else 16  # a panel is a group of atoms that are multiplied together
_load, _repeat = simd.vectors_of(_PANEL)
_ROWS = 6  # rows that are multiplied together. Their sums with one panel fill three quarters of the registers.
_CACHED_BYTES = 200_000  # the size of the panels that stay in the L2 cache while all rows are multiplied with them
_FLOAT_ERROR = 16  # the error that is allowed for a floating-point sum, in machine epsilons


@njit(nogil=True, cache=True, fastmath=True)
def _round_rows(rows: Any, out: Any, steps: Any) -> float:
    """Write each row to `out` as int16 multiples of its own step. Return the largest error, relative to its row."""
    worst = 0.0
    for number in range(len(rows)):
        row, target, squares, errors = rows[number], out[number], 0.0, np.float32(0)
        for at in range(np.uintp(len(row))):  # an unsigned index lets the compiler vectorise the loop
            squares += np.float64(row[at]) * np.float64(row[at])
        steps[number] = np.sqrt(squares) / LENGTH
        scale = np.float32(1 / steps[number] if steps[number] > 1e-37 else 0)
        for at in range(np.uintp(len(row))):
            scaled = row[at] * scale
            whole = np.rint(scaled)
            target[at] = np.int32(whole)
            errors += (whole - scaled) * (whole - scaled)
        if scale:
            worst = max(worst, np.sqrt(errors / squares) * steps[number])
    return worst


@njit(nogil=True, cache=True)
def _interleaved(rows: Any) -> np.ndarray:
    """Interleave each group of `_ROWS` rows into one row, so that the kernel needs only one address for the group."""
    out = np.empty((len(rows) // _ROWS, rows.shape[1] * _ROWS), rows.dtype)
    for group in range(len(out)):
        source, target = rows[group * _ROWS :], out[group]
        for pair in range(rows.shape[1]):
            for row in range(_ROWS):
                target[_ROWS * pair + row] = source[row, pair]
    return out


@njit(nogil=True, cache=True)
def _multiply(rows: Any, row_steps: Any, panels: Any, atom_steps: Any, out: Any) -> None:
    """Multiply `rows` (rows, pairs) with `panels` (panels, pairs, _PANEL). Each int32 holds a pair of int16."""
    pairs, zeros, rows = rows.shape[1], _repeat(np.float32(0)), _interleaved(rows)
    cached_panels = max(1, _CACHED_BYTES // (4 * pairs * _PANEL))
    for group in range(0, len(panels), cached_panels):
        for first in range(0, len(out), _ROWS):
            part = rows[first // _ROWS]
            for number in range(group, min(group + cached_panels, len(panels))):
                a = b = c = d = e = f = _repeat(np.int32(0))
                for pair in range(pairs):
                    panel = _load(panels, (number * pairs + pair) * _PANEL)
                    a = simd.add_pair_products(a, panel, _repeat(part[_ROWS * pair]))
                    b = simd.add_pair_products(b, panel, _repeat(part[_ROWS * pair + 1]))
                    c = simd.add_pair_products(c, panel, _repeat(part[_ROWS * pair + 2]))
                    d = simd.add_pair_products(d, panel, _repeat(part[_ROWS * pair + 3]))
                    e = simd.add_pair_products(e, panel, _repeat(part[_ROWS * pair + 4]))
                    f = simd.add_pair_products(f, panel, _repeat(part[_ROWS * pair + 5]))
                for row, total in enumerate((a, b, c, d, e, f), first):
                    steps = simd.add_scaled(zeros, row_steps[row], _load(atom_steps, number * _PANEL))
                    simd.store(out, row * out.shape[1] + number * _PANEL, simd.add_scaled(zeros, steps, total))


class FloatProducts:
    """Multiplies rows with all atoms by BLAS. The atoms must be padded with zeros to multiples of `TILE` both ways."""

    error: float  # a bound on the error of an inner product, relative to the row's norm times the longest atom's norm
    gram_error: float  # the bound for a row that is one of the atoms

    def __init__(self, atoms: np.ndarray) -> None:
        self._atoms = atoms
        self.error = self.gram_error = _FLOAT_ERROR * float(np.finfo(atoms.dtype).eps)

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        """Return `rows @ atoms[first:].T`, where `first` is a multiple of `TILE`."""
        return rows @ self._atoms[first:].T


class IntegerProducts:
    """Has the interface of `FloatProducts`, but multiplies in 16-bit integers."""

    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._steps = np.empty(len(atoms), np.float32)
        self._panels = simd.aligned_empty((len(atoms) // _PANEL, atoms.shape[1] // 2, _PANEL), np.int32)

        def prepare(rows: slice) -> float:
            whole = np.empty(atoms[rows].shape, np.int16)
            error = _round_rows(atoms[rows], whole, self._steps[rows])
            panels = whole.view(np.int32).reshape(len(whole) // _PANEL, _PANEL, -1).transpose(0, 2, 1)
            self._panels[rows.start // _PANEL : rows.stop // _PANEL] = panels
            return error

        error = max(map_blocks(prepare, len(atoms), 4 * simd.TILE, threads))
        # This is the Cauchy-Schwarz bound, for the worst rounding of a row: half a step in every coordinate.
        self.error = 1.01 * (error + np.sqrt(atoms.shape[1]) / (2 * LENGTH))
        self.gram_error = 1.01 * 2 * error + 2.0**-21

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        count = simd.padded(len(rows), _ROWS)
        whole, steps = np.zeros((count, rows.shape[1]), np.int16), np.zeros(count, np.float32)
        _round_rows(rows, whole, steps)
        out = np.empty((count, len(self._steps) - first), np.float32)
        _multiply(whole.view(np.int32), steps, self._panels[first // _PANEL :], self._steps[first:], out)
        return out[: len(rows)]


Products = FloatProducts | IntegerProducts


def prepare_products(atoms: np.ndarray, threads: int | None) -> Products:
    """Return the fastest way to multiply rows with these padded atoms on this CPU."""
    integers_are_faster = simd.cpu_has("avx512vnni") if simd.cpu_has("avx512f") else simd.cpu_has("avx2")
    if atoms.dtype == np.float32 and integers_are_faster:
        return IntegerProducts(atoms, threads)
    return FloatProducts(atoms)


@njit(nogil=True, cache=True, fastmath=True)
def _round_gram_block(gram: Any, block: Any, first: int) -> None:
    """Round `block` into `gram[first : first + len(block), first:]`, and mirror it below the diagonal."""
    rows, columns = block.shape
    for row in range(rows):
        source, target = block[row], gram[first + row, first:]
        for at in range(np.uintp(columns)):
            target[at] = np.int32(np.rint(source[at] * block.dtype.type(LENGTH)))
    length, numbers = gram.shape[1], np.arange(len(gram))
    for column in range(first + rows, first + columns, 8):
        for row in range(first, first + rows, 8):
            square = simd.gather(gram, simd.eight(numbers, row, length), simd.eight(numbers, column, 1))
            for entry in range(8):
                simd.store(gram, (column + entry) * length + row, square[entry])


def rounded_gram(atoms: np.ndarray, products: Products, threads: int | None) -> np.ndarray:
    """Return the Gram matrix of unit-length atoms, multiplied by `LENGTH` and rounded to int16."""
    # Each row has one spare cache line, so that rows which are read together use different cache sets.
    gram = simd.aligned_empty((len(atoms), len(atoms) + 32), np.int16)

    def fill(rows: slice) -> None:
        _round_gram_block(gram, products(atoms[rows], rows.start), rows.start)

    map_blocks(fill, len(atoms), 2 * simd.TILE, threads)
    return gram
