"""Inner products with all atoms in 16-bit integers, which x86 processors multiply in pairs."""

from typing import Any

import numpy as np
from numba import njit

from factorize.solvers.kernels.simd import (
    TILE,
    add_pair_products,
    add_scaled,
    aligned_empty,
    cpu_has,
    padded,
    store,
    vectors_of,
)
from factorize.threads import map_blocks

# Vectors are scaled to this length before rounding: no coordinate overflows 16 bits, and no product 32.
LENGTH = 32_000
PANEL = 64 if cpu_has("avx512bw") else 16  # atoms that are multiplied together
_load, _repeat = vectors_of(PANEL)
ROWS = 6  # that are multiplied together. Their sums with a panel fill three quarters of the registers.
CACHED_BYTES = 200_000  # of panels, which stay in the second-level cache while all rows pass


@njit(nogil=True, cache=True, fastmath=True)
def _round_rows(rows: Any, length: int, largest: int, out: Any, steps: Any) -> float:
    worst = 0.0
    for number in range(len(rows)):
        row, target, squares, errors = rows[number], out[number], 0.0, np.float32(0)
        bits, highest = row.view(np.int32), np.int32(0)  # sizes compare as their bits do, which vectors can compare
        for at in range(np.uintp(len(row))):  # with an unsigned index, the compiler uses vectors
            squares += np.float64(row[at]) * np.float64(row[at])
            highest = max(highest, np.int32(bits[at] & 0x7FFFFFFF))
        steps[number] = max(np.sqrt(squares) / length, np.float64(np.int32(highest).view(np.float32)) / largest)
        scale = np.float32(1 / steps[number] if steps[number] > 1e-37 else 0)
        for at in range(np.uintp(len(row))):
            scaled = row[at] * scale
            whole = np.rint(scaled)
            target[at] = np.int32(whole)
            errors += (whole - scaled) * (whole - scaled)
        if scale:
            worst = max(worst, np.sqrt(errors / squares) * steps[number])
    return worst


def rounded(rows: np.ndarray, length: int, largest: int, multiple: int = 1) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each row in int16 multiples of its own step, the steps, and the longest error as a share of its row.

    A row is scaled to the norm `length`, or to less if a coordinate would then exceed `largest`. Zero rows follow, up
    to a `multiple` of rows.
    """
    count = padded(len(rows), multiple)
    whole, steps = np.zeros((count, rows.shape[1]), np.int16), np.zeros(count, np.float32)
    return whole, steps, _round_rows(rows, length, largest, whole, steps)


@njit(nogil=True, cache=True)
def woven(rows: Any) -> np.ndarray:
    """Weave each `ROWS` rows into one, so that a kernel needs one address for them, and not one for each."""
    out = np.empty((len(rows) // ROWS, rows.shape[1] * ROWS), rows.dtype)
    for group in range(len(out)):
        source, target = rows[group * ROWS :], out[group]
        for pair in range(rows.shape[1]):
            for row in range(ROWS):
                target[ROWS * pair + row] = source[row, pair]
    return out


@njit(nogil=True, cache=True)
def multiply(rows: Any, row_steps: Any, starts: Any, panels: Any, atom_steps: Any, out: Any) -> None:
    """`rows` is (rows, pairs) and `panels` is (panels, pairs, PANEL), as `add_pair_products` takes them.

    Each row's sums begin at its entry of `starts`.
    """
    pairs, nothing, rows = rows.shape[1], _repeat(np.float32(0)), woven(rows)
    together = max(1, CACHED_BYTES // (4 * pairs * PANEL))
    for group in range(0, len(panels), together):
        for first in range(0, len(out), ROWS):
            part, start = rows[first // ROWS], starts[first:]
            for number in range(group, min(group + together, len(panels))):
                a, b, c = _repeat(start[0]), _repeat(start[1]), _repeat(start[2])
                d, e, f = _repeat(start[3]), _repeat(start[4]), _repeat(start[5])
                for pair in range(pairs):
                    panel = _load(panels, (number * pairs + pair) * PANEL)
                    a = add_pair_products(a, panel, _repeat(part[ROWS * pair]))
                    b = add_pair_products(b, panel, _repeat(part[ROWS * pair + 1]))
                    c = add_pair_products(c, panel, _repeat(part[ROWS * pair + 2]))
                    d = add_pair_products(d, panel, _repeat(part[ROWS * pair + 3]))
                    e = add_pair_products(e, panel, _repeat(part[ROWS * pair + 4]))
                    f = add_pair_products(f, panel, _repeat(part[ROWS * pair + 5]))
                for row, total in enumerate((a, b, c, d, e, f), first):
                    steps = add_scaled(nothing, row_steps[row], _load(atom_steps, number * PANEL))
                    store(out, row * out.shape[1] + number * PANEL, add_scaled(nothing, steps, total))


class IntegerProducts:
    largest = LENGTH  # of the rounded coordinates
    panel = PANEL

    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._steps = np.empty(len(atoms), np.float32)
        self._panels = aligned_empty((len(atoms) // self.panel, atoms.shape[1] // 2, self.panel), np.int32)

        def prepare(rows: slice) -> float:
            pairs, self._steps[rows], error = self._round(atoms[rows], 1)
            self._keep(pairs, rows)
            return error

        error = max(map_blocks(prepare, len(atoms), 4 * TILE, threads))
        # By Cauchy and Schwarz, with a row's own rounding taken at its worst: half a step in every coordinate.
        self.error = 1.01 * (error + np.sqrt(atoms.shape[1]) / (2 * self.largest))
        self.gram_error = 1.01 * 2 * error + 2.0**-21

    def _keep(self, pairs: np.ndarray, places: slice) -> None:
        panels = pairs.reshape(-1, self.panel, pairs.shape[1]).transpose(0, 2, 1)
        self._panels[places.start // self.panel : places.stop // self.panel] = panels

    def _round(self, rows: np.ndarray, multiple: int) -> tuple[np.ndarray, np.ndarray, float]:
        whole, steps, error = rounded(rows, LENGTH, self.largest, multiple)
        return whole.view(np.int32), steps, error

    def __call__(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        pairs, steps, _ = self._round(rows, ROWS)
        out = np.empty((len(pairs), len(self._steps) - first), np.float32)
        multiply(pairs, steps, np.zeros(len(pairs), np.int32), self._panels[first // PANEL :], self._steps[first:], out)
        return out[: len(rows)]
