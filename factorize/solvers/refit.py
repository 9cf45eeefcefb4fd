"""Non-negative least squares on a code's support, which removes the lasso's shrinkage.

Plain least squares, solved by Cholesky, is nearly always the answer, and one sweep of coordinate descent confirms it.
If an activation was negative or the support singular, descent continues to the optimum. No step raises the error, so
a refitted code is never worse than the original.
"""

from typing import Any

import numpy as np
from numba import njit
from scipy.sparse import csr_matrix

from factorize.threads import map_blocks

_TOLERANCE = 10  # the largest gradient at the end, in epsilons of the state's largest inner product with an atom
_SINGULAR = 1e-6  # a support is singular if only this share of an atom's squared length is outside the others' span
_MAX_SWEEPS = 2000


@njit(nogil=True, cache=True, fastmath=True)
def _dot(left: Any, right: Any, length: int) -> Any:
    total = left.dtype.type(0)
    for at in range(np.uintp(length)):
        total += left[at] * right[at]
    return total


@njit(nogil=True, cache=True, fastmath=True)
def _least_squares(gram: Any, products: Any, lower: Any, solution: Any) -> bool:
    """Solve `gram @ solution = products`, and return False if `gram` is singular. `lower` is scratch memory."""
    size = len(products)
    for row in range(size):
        own = lower[row]
        for column in range(row):
            own[column] = (gram[row, column] - _dot(own, lower[column], column)) / lower[column, column]
        pivot = gram[row, row] - _dot(own, own, row)
        if pivot <= _SINGULAR * gram[row, row]:
            return False
        own[row] = np.sqrt(pivot)
        solution[row] = (products[row] - _dot(own, solution, row)) / own[row]
    for row in range(size - 1, -1, -1):
        solution[row] /= lower[row, row]
        own, value = lower[row], solution[row]
        for column in range(np.uintp(row)):
            solution[column] -= own[column] * value
    return True


@njit(nogil=True, cache=True, fastmath=True)
def _error(gram: Any, products: Any, code: Any, gradient: Any) -> float:
    """Return a code's squared error minus the state's squared length, and write the downhill `gradient`."""
    for entry in range(len(code)):
        gradient[entry] = products[entry] - _dot(gram[entry], code, len(code))
    return -_dot(code, products, len(code)) - _dot(code, gradient, len(code))


@njit(nogil=True, cache=True, fastmath=True)
def _descend(gram: Any, gradient: Any, code: Any, goal: float) -> None:
    for _ in range(_MAX_SWEEPS):
        worst = 0.0
        for entry in range(len(code)):
            if gram[entry, entry] == 0:  # an imported encoder may fire an atom that is zero
                continue
            change, own = max(gradient[entry] / gram[entry, entry], -code[entry]), gram[entry]
            worst = max(worst, abs(change) * own[entry])
            code[entry] += change
            for other in range(np.uintp(len(code))):
                gradient[other] -= change * own[other]
        if worst <= goal:
            return


@njit(nogil=True, cache=True, fastmath=True)
def _refit_rows(states: Any, atoms: Any, bounds: Any, factors: Any, activations: Any, tol: float) -> None:
    width, most = atoms.shape[1], np.diff(bounds).max()
    gram, lower, buffer = np.zeros((most, most)), np.zeros((most, most)), np.zeros((4, most))
    for row in range(len(states)):
        entries = slice(bounds[row], bounds[row + 1])
        support = factors[entries]
        size = len(support)
        if size == 0:
            continue
        products, code, solution, gradient = buffer[0, :size], buffer[1, :size], buffer[2, :size], buffer[3, :size]
        for entry in range(size):
            atom = atoms[support[entry]]
            products[entry] = _dot(atom, states[row], width)
            for other in range(entry + 1):
                gram[entry, other] = gram[other, entry] = _dot(atom, atoms[support[other]], width)
        code[:] = activations[entries]
        if _least_squares(gram, products, lower, solution):
            np.maximum(solution, 0, solution)
            if _error(gram, products, solution, gradient) <= _error(gram, products, code, gradient):
                code[:] = solution
        _error(gram, products, code, gradient)
        _descend(gram, gradient, code, tol * np.abs(products).max())
        activations[entries] = code


def refit(states: np.ndarray, atoms: np.ndarray, codes: csr_matrix, threads: int | None = None) -> csr_matrix:
    """Return the refitted codes, in the dtype of the atoms."""
    fitted, atoms = codes.astype(atoms.dtype), np.ascontiguousarray(atoms)
    tol = _TOLERANCE * float(np.finfo(atoms.dtype).eps)

    def refit_rows(rows: slice) -> None:
        block, bounds = np.ascontiguousarray(states[rows], atoms.dtype), fitted.indptr[rows.start : rows.stop + 1]
        _refit_rows(block, atoms, bounds, fitted.indices, fitted.data, tol)

    map_blocks(refit_rows, len(states), 256, threads)
    fitted.eliminate_zeros()
    return fitted


@njit(nogil=True, cache=True, fastmath=True)
def _project_rows(vectors: Any, atoms: Any, bounds: Any, factors: Any) -> None:
    width, most = atoms.shape[1], np.diff(bounds).max()
    gram, lower, buffer = np.zeros((most, most)), np.zeros((most, most)), np.zeros((2, most))
    for row in range(len(vectors)):
        support, vector = factors[bounds[row] : bounds[row + 1]], vectors[row]
        products, solution = buffer[0, : len(support)], buffer[1, : len(support)]
        for entry in range(len(support)):
            products[entry] = _dot(atoms[support[entry]], vector, width)
            for other in range(entry + 1):
                gram[entry, other] = _dot(atoms[support[entry]], atoms[support[other]], width)
        if not _least_squares(gram, products, lower, solution):
            vector[:] = 0
            continue
        for entry in range(len(support)):
            atom, size = atoms[support[entry]], vector.dtype.type(solution[entry])
            for dimension in range(width):
                vector[dimension] -= size * atom[dimension]


def outside_supports(vectors: np.ndarray, atoms: np.ndarray, codes: csr_matrix) -> np.ndarray:
    """Return the part of each vector that is orthogonal to the atoms of its code. It is zero if those are singular."""
    found, atoms = np.array(vectors, atoms.dtype), np.ascontiguousarray(atoms)

    def project_rows(rows: slice) -> None:
        _project_rows(found[rows], atoms, codes.indptr[rows.start : rows.stop + 1], codes.indices)

    map_blocks(project_rows, len(found), 256, None)
    return found
