"""Refitting a code by least squares, and dropping its weak activations, until none of them is weak."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy.sparse import csr_matrix

from factorize.solvers.kernels.rows import STREAMS, dots, extend_gram, fill_up, form_residual
from factorize.solvers.kernels.simd import (
    LANES,
    add_scaled,
    add_up,
    aligned_zeros,
    helper,
    load_double,
    pad,
    padded,
    repeat_double,
    store,
)
from factorize.threads import map_blocks

# In rounding errors: an atom that has less of its squared length outside the span of the others adds nothing to them.
DEPENDENT = 100
_MOST_TABLE_FACTORS = 8192  # whose Gram matrix takes 256 MiB
_LIKELY_KEPT = 0.4  # of its floor, for an activation before the refit
_CHUNK = 2 * LANES


class _Work(NamedTuple):
    """One thread's scratch memory, with room for a support, one more column, and a vector past that."""

    gram: np.ndarray  # (room, room) of the support; then a column of its products with the state
    upper: np.ndarray  # (room, room) its Cholesky factor, with a row of zeros for each atom that was dropped
    places: np.ndarray  # (room,) where each atom of the support stands in the codes; -1 once it is dropped
    support: np.ndarray  # (room,) factors
    solution: np.ndarray  # (room,)


@helper
def _set_up(work: Any, state: Any, atoms: Any, table: Any, size: int) -> None:
    gram, support, products = work.gram, work.support, work.solution
    dots(products, state, atoms, support, size)
    if len(table):
        extend_gram(gram, table, support, 0, size)
    else:
        for entry in range(size):
            dots(gram[entry], atoms[support[entry]], atoms, support, entry + 1)
            for other in range(entry):
                gram[other, entry] = gram[entry, other]
    for entry in range(size):
        store(gram[entry], size, repeat_double(gram.dtype.type(0)))
        gram[entry, size] = products[entry]


@helper
def _factor(work: Any, start: int, size: int, dependent: float) -> None:
    """Take Cholesky's rows from `start` on. Those before it do not depend on which later atoms are dropped."""
    upper, stride, nothing = work.upper, work.upper.shape[1], repeat_double(work.upper.dtype.type(0))
    for row in range(start, size):
        first, scale = row // _CHUNK * _CHUNK, 0.0
        for at in range(first, size + 1, _CHUNK):
            total = load_double(work.gram, row * stride + at)
            for earlier in range(row if work.places[row] >= 0 else 0):
                weight = -upper[np.uintp(earlier), np.uintp(row)]
                total = add_scaled(total, weight, load_double(upper, earlier * stride + at))
            if at == first:
                store(upper, row * stride + at, total)
                if work.places[row] >= 0 and upper[row, row] > dependent * work.gram[row, row]:
                    scale = 1 / np.sqrt(upper[row, row])
            store(upper, row * stride + at, add_scaled(nothing, scale, total))


@helper
def _substitute(work: Any, size: int) -> None:
    upper, solution, nothing = work.upper, work.solution, repeat_double(work.upper.dtype.type(0))
    for at in range(0, size + 1, _CHUNK):
        store(solution, at, nothing)
    for row in range(size - 1, -1, -1):
        if upper[row, row] > 0:
            total = nothing
            for at in range(row // _CHUNK * _CHUNK, size, _CHUNK):
                total = add_scaled(total, load_double(solution, at), load_double(upper[row], at))
            solution[row] = (upper[row, size] - add_up(total)) / upper[row, row]


@njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
def _prune_rows(states: Any, atoms: Any, table: Any, floors: Any, codes: Any, work: Any, dependent: float) -> None:
    """Overwrite the activations of `codes` with the refitted ones, and the `states` with their residuals."""
    bounds, factors, activations = codes
    for row in range(len(states)):
        size = bounds[row + 1] - bounds[row]
        front, back = 0, size
        # The atoms that are likely to be dropped go last, so that most rows of the factor are taken once.
        for place in range(bounds[row], bounds[row + 1]):
            is_strong = activations[place] > _LIKELY_KEPT * floors[factors[place]]
            entry = front if is_strong else back - 1
            front, back = front + is_strong, back - (not is_strong)
            work.places[entry], work.support[entry], activations[place] = place, factors[place], 0
        _set_up(work, states[row], atoms, table, size)
        changed = 0
        while changed < size:
            _factor(work, changed, size, dependent)
            _substitute(work, size)
            changed = size
            for entry in range(size - 1, -1, -1):
                if work.places[entry] >= 0 and not work.solution[entry] > floors[work.support[entry]]:
                    work.places[entry], changed = -1, entry
        count = 0
        for entry in range(size):
            if work.places[entry] >= 0:
                activations[work.places[entry]] = work.solution[count] = work.solution[entry]
                work.support[count] = work.support[entry]
                count += 1
        fill_up(work.support, work.solution, count)
        form_residual(states[row], states[row], atoms, work.support, work.solution, count)


class Pruner:
    def __init__(self, atoms: np.ndarray) -> None:
        self._atoms, factors = pad(atoms), len(atoms) if len(atoms) <= _MOST_TABLE_FACTORS else 0
        self._table = table = np.empty((factors, factors), atoms.dtype)
        map_blocks(lambda rows: np.matmul(atoms[rows], atoms.T, out=table[rows]), factors, 256, None)

    def prune(self, states: np.ndarray, codes: csr_matrix, floors: np.ndarray, residual: np.ndarray | None) -> None:
        """Change `codes` in place, so that each is a least-squares fit whose activations exceed their `floors`."""
        real = self._atoms.dtype

        def prune_rows(rows: slice) -> None:
            block, bounds = pad(states[rows], dtype=real), codes.indptr[rows.start : rows.stop + 1]
            room = padded(int(np.diff(bounds).max()) + STREAMS, _CHUNK) + _CHUNK + LANES
            gram, upper = aligned_zeros((2, room, room), real)
            work = _Work(gram, upper, np.zeros(room, np.int64), np.zeros(room, np.uint32), np.zeros(room, real))
            own, dependent = (bounds, codes.indices, codes.data), DEPENDENT * float(np.finfo(real).eps)
            _prune_rows(block, self._atoms, self._table, floors, own, work, dependent)
            if residual is not None:
                residual[rows] = block[:, : states.shape[1]]

        map_blocks(prune_rows, len(states), 256, None)
        codes.eliminate_zeros()
