"""Non-negative least squares on a code's support, which removes the lasso's shrinkage.

The lasso code is a good start, and a sparse support is well conditioned, so coordinate descent on its Gram matrix
takes few sweeps. Each sweep lowers the error, so a refit is never worse than the code that it starts from.
"""

from typing import Any

import numpy as np
from numba import njit
from scipy.sparse import csr_matrix

from factorize.sparse.threads import map_blocks

_TOLERANCE = 1e-5  # of the gradient, as a share of the largest one at the start
_MAX_SWEEPS = 2000


@njit(nogil=True, cache=True, fastmath=True)
def _descend(gram: Any, gradient: Any, code: Any) -> None:
    goal = _TOLERANCE * np.abs(gradient).max()
    for _ in range(_MAX_SWEEPS):
        worst = 0.0
        for entry in range(len(code)):
            if gram[entry, entry] == 0:  # an imported encoder may fire an atom that is zero
                continue
            change = max(gradient[entry] / gram[entry, entry], -code[entry])
            worst = max(worst, abs(change) * gram[entry, entry])
            code[entry] += change
            for other in range(len(code)):
                gradient[other] -= change * gram[entry, other]
        if worst <= goal:
            return


def refit(states: np.ndarray, atoms: np.ndarray, codes: csr_matrix, threads: int | None = None) -> csr_matrix:
    fitted = codes.copy()

    def refit_rows(rows: slice) -> None:
        for row in range(rows.start, rows.stop):
            entries = slice(codes.indptr[row], codes.indptr[row + 1])
            if entries.stop > entries.start:
                chosen, code = atoms[codes.indices[entries]], fitted.data[entries]
                gradient = chosen @ (states[row] - code @ chosen)
                _descend(chosen @ chosen.T, gradient.astype(atoms.dtype), code)

    map_blocks(refit_rows, len(states), 256, threads)
    fitted.eliminate_zeros()
    return fitted
