"""The CPU solver for refitted codes, which have neither the lasso's weak activations nor its shrinkage.

1. A non-negative lasso chooses the factors. Factor `j` has the penalty `penalty * weights[j]`.
2. Their activations are refitted by least squares.
3. An activation is dropped unless it exceeds its *floor*, `cut` times its factor's penalty. If any is, step 2 repeats.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from factorize.solvers.kernels import simd
from factorize.solvers.kernels.rows import STREAMS, dots, extend_gram, form_residual, pad_support
from factorize.solvers.problem import Solver, SparseCodes
from factorize.threads import map_blocks

# An atom is linearly dependent if at most this many epsilons of its squared length lie outside the others' span.
DEPENDENT = 100
_MOST_TABLE_FACTORS = 4096  # A larger Gram matrix is too slow to make, and to read from memory.
_LIKELY_KEPT = 0.4  # a lasso activation above this share of its floor will probably be kept after refitting
_CHUNK = 2 * simd.LANES


class _Work(NamedTuple):
    """One thread's scratch memory. Its `capacity` holds a support, one more column, and one vector of padding."""

    gram: np.ndarray  # (capacity, capacity) the support's Gram matrix; then its inner products with the state
    upper: np.ndarray  # (capacity, capacity) its Cholesky factor, with a row of zeros for each atom that was dropped
    places: np.ndarray  # (capacity,) each atom's index in the sparse matrix's entries; -1 once it is dropped
    support: np.ndarray  # (capacity,) factors
    solution: np.ndarray  # (capacity,)


@simd.helper
def _set_up(work: Any, state: Any, atoms: Any, table: Any, size: int) -> None:
    gram, support, products = work.gram, work.support, work.solution
    dots(products, state, atoms, support, size)
    if len(table):
        extend_gram(gram, table, support, 0, size)
    else:
        for first in range(0, size, 4):  # These four atoms stay in the fastest cache while the others pass by.
            for entry in range(first, size):
                dots(gram[entry, first:], atoms[support[entry]], atoms, support[first:], 4)
        for entry in range(size):
            for other in range(entry):
                gram[other, entry] = gram[entry, other]
    for entry in range(size):
        simd.store(gram[entry], size, simd.repeat_double(gram.dtype.type(0)))
        gram[entry, size] = products[entry]


@simd.helper
def _cholesky(work: Any, start: int, size: int, dependent: float) -> None:
    """Compute the Cholesky factor's rows from `start` on. Earlier rows do not change when a later atom is dropped."""
    upper, stride, zeros = work.upper, work.upper.shape[1], simd.repeat_double(work.upper.dtype.type(0))
    for row in range(start, size):
        first, scale = row // _CHUNK * _CHUNK, 0.0
        for at in range(first, size + 1, _CHUNK):
            total = simd.load_double(work.gram, row * stride + at)
            for earlier in range(row if work.places[row] >= 0 else 0):
                weight = -upper[np.uintp(earlier), np.uintp(row)]
                total = simd.add_scaled(total, weight, simd.load_double(upper, earlier * stride + at))
            if at == first:
                simd.store(upper, row * stride + at, total)
                if work.places[row] >= 0 and upper[row, row] > dependent * work.gram[row, row]:
                    scale = 1 / np.sqrt(upper[row, row])
            simd.store(upper, row * stride + at, simd.add_scaled(zeros, scale, total))


@simd.helper
def _substitute(work: Any, size: int) -> None:
    upper, solution, zeros = work.upper, work.solution, simd.repeat_double(work.upper.dtype.type(0))
    for at in range(0, size + 1, _CHUNK):
        simd.store(solution, at, zeros)
    for row in range(size - 1, -1, -1):
        if upper[row, row] > 0:
            total = zeros
            for at in range(row // _CHUNK * _CHUNK, size, _CHUNK):
                total = simd.add_scaled(total, simd.load_double(solution, at), simd.load_double(upper[row], at))
            solution[row] = (upper[row, size] - simd.add_up(total)) / upper[row, row]


@njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
def _prune_rows(states: Any, atoms: Any, table: Any, floors: Any, codes: Any, work: Any, dependent: float) -> None:
    """Overwrite the activations of `codes` with the refitted ones, and the `states` with their residuals."""
    bounds, factors, activations = codes
    for row in range(len(states)):
        size = bounds[row + 1] - bounds[row]
        front, back = 0, size
        # Atoms that will probably be dropped go last, so most rows of the Cholesky factor are computed only once.
        for place in range(bounds[row], bounds[row + 1]):
            is_strong = activations[place] > _LIKELY_KEPT * floors[factors[place]]
            entry = front if is_strong else back - 1
            front, back = front + is_strong, back - (not is_strong)
            work.places[entry], work.support[entry], activations[place] = place, factors[place], 0
        _set_up(work, states[row], atoms, table, size)
        changed = 0
        while changed < size:
            _cholesky(work, changed, size, dependent)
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
        pad_support(work.support, work.solution, count)
        form_residual(states[row], states[row], atoms, work.support, work.solution, count)


class RefitSolver:
    """Refits the codes of a `lasso` solver. It reports that lasso's violations, relative to each factor's penalty."""

    def __init__(self, atoms: np.ndarray, weights: np.ndarray, cut: float, lasso: Solver) -> None:
        self._weights, self._cut, self._lasso = weights, cut, lasso
        self._atoms, factors = simd.pad(atoms), len(atoms) if len(atoms) <= _MOST_TABLE_FACTORS else 0
        self._table = table = np.empty((factors, factors), atoms.dtype)
        map_blocks(lambda rows: np.matmul(atoms[rows], atoms.T, out=table[rows]), factors, 256, None)

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        found = self._lasso.solve(states, penalty, tol)
        codes, floors, real = found.codes, float(self._cut * penalty) * self._weights, self._atoms.dtype

        def prune_rows(rows: slice) -> None:
            block, bounds = simd.pad(states[rows], dtype=real), codes.indptr[rows.start : rows.stop + 1]
            size = simd.padded(int(np.diff(bounds).max()) + STREAMS, _CHUNK) + _CHUNK + simd.LANES
            gram, upper = simd.aligned_zeros((2, size, size), real)
            work = _Work(gram, upper, np.zeros(size, np.int64), np.zeros(size, np.uint32), np.zeros(size, real))
            own, dependent = (bounds, codes.indices, codes.data), DEPENDENT * float(np.finfo(real).eps)
            _prune_rows(block, self._atoms, self._table, floors, own, work, dependent)
            if residual is not None:
                residual[rows] = block[:, : states.shape[1]]

        map_blocks(prune_rows, len(states), 256, None)
        codes.eliminate_zeros()
        return found
