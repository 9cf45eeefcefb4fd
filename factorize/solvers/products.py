"""Inner products with all atoms, and the Gram matrix made of them, each with a bound on its error.

The active-set solver uses these only to choose atoms, and checks its answer exactly, so they may be rough. With
AVX-512 VNNI, or with AVX2 alone, products of 16-bit integers run at up to twice the speed of float32. With plain
AVX-512 or NEON they would be no faster, and BLAS takes them. With AMX they are in bfloat16, as `split_products` says.
Those of `byte_products` have no useful bound, and serve only the first rounds of a large dictionary.
"""

from typing import Any, Protocol

import numpy as np
from numba import njit

from factorize.solvers.kernels.amx import has_amx
from factorize.solvers.kernels.byte_products import MOST_WIDTH, ByteProducts, VnniByteProducts
from factorize.solvers.kernels.integer_products import LENGTH, IntegerProducts
from factorize.solvers.kernels.simd import TILE, aligned_empty, cpu_has, cpu_name, eight, gather, store
from factorize.solvers.kernels.split_products import STRIP, empty_strips, multiply_packed, pack_weights
from factorize.solvers.kernels.winograd_products import WinogradProducts
from factorize.threads import map_blocks

_GRAM_BLOCK = 2 * TILE
_FLOAT_STEPS = 16  # allowed for the rounding of a sum in floats


class Products(Protocol):
    error: float  # of a product, at most, as a share of the row's norm times the longest atom's
    gram_error: float  # the same, where the row is one of the atoms

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        """`rows @ atoms[first:].T`, with zeros up to a whole tile of columns. `first` starts a tile."""


class FloatProducts:
    def __init__(self, atoms: np.ndarray) -> None:
        self._atoms = atoms
        self.error = self.gram_error = _FLOAT_STEPS * float(np.finfo(atoms.dtype).eps)

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        return rows @ self._atoms[first:].T


class AmxProducts:
    def __init__(self, atoms: np.ndarray, is_rough: bool = False) -> None:
        self._strips = empty_strips(len(atoms), atoms.shape[1], is_rough)
        pack_weights(self._strips, atoms, 0, 0)
        # bfloat16 is good to 2 ** -8. Both numbers are rounded, and a split product also lacks its fourth term.
        self.error = self.gram_error = 1.01 * (2 * 2.0**-8 if is_rough else 3 * 2.0**-16) + _FLOAT_STEPS * 2.0**-23

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        return multiply_packed(rows, self._strips[first // STRIP :])


def prepare_products(atoms: np.ndarray, may_be_rough: bool, threads: int | None) -> Products:
    """`atoms` is padded with zeros to whole tiles, both ways."""
    if atoms.dtype == np.float32 and has_amx():
        return AmxProducts(atoms, may_be_rough)
    integers_are_faster = cpu_has("avx512vnni") if cpu_has("avx512f") else cpu_has("avx2")
    if atoms.dtype != np.float32 or not integers_are_faster:
        return FloatProducts(atoms)
    return (WinogradProducts if cpu_name() in ("znver1", "znver2") else IntegerProducts)(atoms, threads)


def prepare_first_products(atoms: np.ndarray, threads: int | None) -> Products | None:
    """Return products that are quicker still and have no bound on their error, if this processor has such."""
    if atoms.dtype != np.float32 or has_amx():
        return None
    if cpu_has("avx512vnni"):
        return VnniByteProducts(atoms, threads)
    is_quicker = cpu_has("avx2") and not cpu_has("avx512f") and not cpu_has("avxvnni")
    return ByteProducts(atoms, threads) if is_quicker and atoms.shape[1] <= MOST_WIDTH else None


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
