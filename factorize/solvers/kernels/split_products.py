"""Products of float32 matrices on AMX, which multiplies only bfloat16.

Each number is split into its nearest bfloat16 and the bfloat16 of what is left, which keeps 16 of its 24 bits:

    a * b = (a1 + a2) * (b1 + b2) ~ a1 * b1 + a1 * b2 + a2 * b1

The sums are in float32. A row's result does not depend on the other rows. A *rough* product has the first term alone.

Both matrices are first packed into *strips* of 32 rows, of the shape (steps, parts, 2, 16, 16). A step covers 32
dimensions, and has two tiles for each part of the numbers. Dimension `d` of a step is paired with dimension `d + 16`.
"""

from typing import Any

import numpy as np
from numba import njit

from factorize.solvers.kernels.amx import (
    FULL_TILES,
    add_tile_product,
    configure_tiles,
    load_tile,
    release_tiles,
    split_pairs,
    store_tile,
)
from factorize.solvers.kernels.simd import LANES, aligned_empty, helper, load, padded, prefetch, store, transposed

STRIP = 2 * LANES  # the width, and the count of the weights' rows, must be multiples of this
_TILE = LANES * LANES
_CACHED_BYTES = 576 << 10  # of the weights, which stay in the second-level cache while all rows pass
_PIECE_WIDTH = 768


def empty_strips(rows: int, width: int, is_rough: bool = False) -> np.ndarray:
    return aligned_empty(
        (padded(rows, STRIP) // STRIP, width // STRIP, 1 if is_rough else 2, 2, LANES, LANES), np.int32
    )


@helper
def _store_parts(strips: Any, strip: int, step: int, line: int, first: Any, second: Any) -> None:
    _, steps, parts = strips.shape[:3]
    at, (leading, rest) = (strip * steps + step) * parts * 2 * _TILE + line * LANES, split_pairs(first, second)
    store(strips, at, leading)
    if parts == 2:
        store(strips, at + 2 * _TILE, rest)


@njit(nogil=True, cache=True, _nrt=False)
def pack_rows(strips: Any, matrix: Any, first_row: int, first_dimension: int) -> None:
    """Fill `strips` from a place in a matrix (rows, width), for the left of a product. The last row fills any gap."""
    width = matrix.shape[1]
    for strip in range(len(strips)):
        for step in range(strips.shape[1]):
            for line in range(STRIP):
                at = min(first_row + strip * STRIP + line, len(matrix) - 1) * width + first_dimension + step * STRIP
                prefetch(matrix, at + STRIP * width)
                prefetch(matrix, at + STRIP * width + LANES)
                _store_parts(strips, strip, step, line, load(matrix, at), load(matrix, at + LANES))


@helper
def _four_lines(tiles: Any, at: int) -> Any:
    return load(tiles, at), load(tiles, at + LANES), load(tiles, at + 2 * LANES), load(tiles, at + 3 * LANES)


@njit(nogil=True, cache=True, _nrt=False)
def pack_weights(strips: Any, matrix: Any, first_row: int, first_dimension: int) -> None:
    """Fill `strips` likewise for the right of a product, where each tile is transposed."""
    for strip in range(len(strips)):
        own = strips[strip : strip + 1]
        pack_rows(own, matrix, first_row + strip * STRIP, first_dimension)
        for at in range(0, own.size, _TILE):
            upper = _four_lines(own, at) + _four_lines(own, at + 4 * LANES)
            lower = _four_lines(own, at + 8 * LANES) + _four_lines(own, at + 12 * LANES)
            square = transposed(upper + lower)
            for line in range(LANES):
                store(own, at + line * LANES, square[line])


@njit(nogil=True, cache=True, _nrt=False)
def _pack_transposed_weights(strips: Any, matrix: Any, first_row: int, first_dimension: int) -> None:
    """Do what `pack_weights` does, for weights that are stored as (width, rows)."""
    rows = matrix.shape[1]
    for step in range(strips.shape[1]):
        for line in range(LANES):
            start = (first_dimension + step * STRIP + line) * rows + first_row
            for tile in range(2 * len(strips)):
                at = start + tile * LANES
                prefetch(matrix, at + STRIP * rows)
                prefetch(matrix, at + (STRIP + LANES) * rows)
                first, second = load(matrix, at), load(matrix, at + LANES * rows)
                _store_parts(strips, tile // 2, step, tile % 2 * LANES + line, first, second)


@helper
def _load_left(strips: Any, at: int) -> None:
    load_tile(4, strips, at, LANES)
    load_tile(5, strips, at + _TILE, LANES)


@helper
def _load_right(strips: Any, at: int) -> None:
    load_tile(6, strips, at, LANES)
    load_tile(7, strips, at + _TILE, LANES)


@helper
def _add_products() -> None:
    """The registers 0 to 3 hold a square of 32 by 32 results."""
    add_tile_product(0, 4, 6)
    add_tile_product(1, 4, 7)
    add_tile_product(2, 5, 6)
    add_tile_product(3, 5, 7)


@njit(nogil=True, cache=True, _nrt=False)
def _multiply(out: Any, bias: Any, rows: Any, weights: Any, first_column: int, adds_to_out: bool) -> None:
    """Write the product with some strips of the weights, added to the bias or else to what `out` holds."""
    columns, (steps, parts) = out.shape[1], weights.shape[1:3]
    step_size = parts * 2 * _TILE
    strip_size, ahead = steps * step_size, -(-step_size // (LANES * len(weights)))
    configure_tiles(FULL_TILES)
    for strip in range(len(rows)):
        coming = (strip + 1) * strip_size
        for other in range(len(weights)):
            column = first_column + other * STRIP
            corner = strip * STRIP * columns + column
            source, at, stride = (out[0], corner, columns) if adds_to_out else (bias, column, 0)
            load_tile(0, source, at, stride)
            load_tile(1, source, at + LANES, stride)
            load_tile(2, source, at + LANES * stride, stride)
            load_tile(3, source, at + LANES * stride + LANES, stride)
            left, right = strip * strip_size, other * strip_size
            following = corner + STRIP if other + 1 < len(weights) else (strip + 1) * STRIP * columns + first_column
            for step in range(steps):
                _load_right(weights, right)
                if parts == 2:
                    _load_left(rows, left + 2 * _TILE)
                    _add_products()
                _load_left(rows, left)
                _add_products()
                if parts == 2:
                    _load_right(weights, right + 2 * _TILE)
                    _add_products()
                left, right = left + step_size, right + step_size
                # Meanwhile the next strip of rows, and the next square of results, come from memory.
                for _ in range(ahead):
                    prefetch(rows, coming)
                    coming += LANES
                if step < LANES:
                    for row in (step, step + LANES):
                        prefetch(out, following + row * columns)
                        prefetch(out, following + row * columns + LANES)
            store_tile(0, out, corner, columns)
            store_tile(1, out, corner + LANES, columns)
            store_tile(2, out, corner + LANES * columns, columns)
            store_tile(3, out, corner + LANES * columns + LANES, columns)
    release_tiles()


def multiply_packed(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `rows @ matrix.T`, where `pack_weights` has made `weights` of the whole matrix."""
    left = empty_strips(len(rows), rows.shape[1], is_rough=weights.shape[2] == 1)
    pack_rows(left, np.ascontiguousarray(rows), 0, 0)
    out = aligned_empty((len(left) * STRIP, len(weights) * STRIP), np.float32)
    bias, together = np.zeros(out.shape[1], np.float32), max(2, _CACHED_BYTES // weights[0].nbytes)
    for strip in range(0, len(weights), together):
        _multiply(out, bias, left, weights[strip : strip + together], strip * STRIP, False)
    return out[: len(rows)]


def linear(rows: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return `rows @ weight.T + bias`. The weight is packed piece by piece, so that no copy of it takes memory."""
    pack, stored = (pack_weights, weight) if weight.flags.c_contiguous else (_pack_transposed_weights, weight.T)
    (columns, width), (rows, stored, bias) = weight.shape, map(np.ascontiguousarray, (rows, stored, bias))
    out = aligned_empty((padded(len(rows), STRIP), columns), np.float32)
    for dimension in range(0, width, _PIECE_WIDTH):
        piece_width = min(_PIECE_WIDTH, width - dimension)
        pack_rows(left := empty_strips(len(rows), piece_width), rows, 0, dimension)
        right = empty_strips(_CACHED_BYTES // (4 * _PIECE_WIDTH), piece_width)
        for column in range(0, columns, len(right) * STRIP):
            pack(piece := right[: (columns - column) // STRIP], stored, column, dimension)
            _multiply(out, bias, left, piece, column, dimension > 0)
    return out[: len(rows)]
