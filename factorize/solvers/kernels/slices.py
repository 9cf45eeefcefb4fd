"""Multiplication of sparse codes with a dense matrix, one narrow slice of columns at a time.

A code selects a few dozen scattered rows of the matrix, so a CPU that handles one code at a time mostly waits for
memory. A slice of all rows fits in the L2 cache, and serves many codes while it is there.
"""

from typing import Any

import numpy as np
from numba import njit
from scipy.sparse import csr_matrix

from factorize.solvers.kernels import simd
from factorize.threads import map_blocks

_load_slice, _repeat_slice = simd.vectors_of(simd.TILE)


def sliced(matrix: np.ndarray) -> np.ndarray:
    """Return a view (slices, rows, TILE) of a matrix whose width is a multiple of `TILE`."""
    return matrix.reshape(len(matrix), -1, simd.TILE).transpose(1, 0, 2)


@njit(nogil=True, cache=True, error_model="numpy")
def check_together(tables: Any, block: Any, doubted: Any, rows: Any, penalty: float) -> None:
    """Compute the exact residuals and violations of these `rows` of a `Block`, all in one pass over the atoms.

    The first `doubted[row]` members of a row are its support, and then all other atoms whose gradient may be positive.
    """
    exact, width = np.zeros(doubted[rows].sum(), block.codes.dtype), block.states.shape[1]
    zeros = _repeat_slice(exact.dtype.type(-0.0))  # adding minus zero changes nothing, so it costs no instruction
    prefetch_stride = min(simd.LANES, 1 + tables.slices.shape[1] * simd.TILE // max(1, len(exact)))
    for number, atoms in enumerate(tables.slices):
        filled = 0
        for row in rows:
            members, code, at = block.members[row], block.codes[row], row * width + number * simd.TILE
            for line in range(0, simd.TILE, simd.LANES):
                simd.prefetch(block.states, at + 2 * width + line)
                simd.prefetch(block.residuals, at + 2 * width + line)
            residual = _load_slice(block.states, at)
            for entry in range(np.uintp(block.counts[row])):
                residual = simd.add_scaled(residual, -code[entry], _load_slice(atoms, members[entry] * simd.TILE))
            simd.store(block.residuals, at, residual)
            own = exact[filled:]
            for entry in range(np.uintp(doubted[row])):
                own[entry] += simd.add_up(
                    simd.add_scaled(zeros, residual, _load_slice(atoms, members[entry] * simd.TILE))
                )
                simd.prefetch(atoms, atoms.size + (filled + np.intp(entry)) * prefetch_stride)  # the next slice
            filled += doubted[row]
    filled = 0
    for row in rows:
        worst = 0.0
        for entry in range(doubted[row]):
            gradient = exact[filled + entry] / tables.shares[block.members[row, entry]] - penalty
            worst = max(worst, abs(gradient) if entry < block.counts[row] else gradient)
        block.violation[row] = worst / penalty
        filled += doubted[row]


@njit(nogil=True, cache=True, _nrt=False)
def _multiply_slice(out: Any, first: int, bounds: Any, indices: Any, values: Any, dense: Any) -> None:
    for row in range(len(out)):
        total = _repeat_slice(out.dtype.type(0))
        for entry in range(np.uintp(bounds[row]), np.uintp(bounds[row + 1])):
            total = simd.add_scaled(total, values[entry], _load_slice(dense, indices[entry] * simd.TILE))
        simd.store(out, row * out.shape[1] + first, total)


def sparse_times_dense(sparse: csr_matrix, dense: np.ndarray) -> np.ndarray:
    """Return `sparse @ dense`. Threads work on different slices of columns in parallel."""
    width = dense.shape[1]
    out = simd.aligned_empty((sparse.shape[0], simd.padded(width)), dense.dtype)

    def fill(columns: slice) -> None:
        _multiply_slice(out, columns.start, sparse.indptr, sparse.indices, sparse.data, simd.pad(dense[:, columns]))

    map_blocks(fill, width, simd.TILE, None)
    return np.ascontiguousarray(out[:, :width])
