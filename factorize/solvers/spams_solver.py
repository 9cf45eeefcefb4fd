"""SPAMS's homotopy solver. It has no tolerance and stops early on some rows, so its codes are checked here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from factorize.errors import FactorizeError
from factorize.solvers.pivoting import finish_misses
from factorize.solvers.problem import SparseCodes, violation
from factorize.threads import default_threads


class SpamsSolver:
    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._lasso = require_spams()
        self._atoms = np.ascontiguousarray(atoms)
        self._threads = threads or default_threads()

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        columns = np.asfortranarray(states.T, self._atoms.dtype)
        found = self._lasso(
            columns, D=self._atoms.T, lambda1=float(penalty), pos=True, mode=2, numThreads=self._threads
        )
        codes = found.T.tocsr()
        codes.data[~(codes.data > 0)] = 0
        codes.eliminate_zeros()
        codes.sort_indices()
        if residual is not None:
            residual[:] = states - codes @ self._atoms
        result = SparseCodes(codes, violation(states, self._atoms, codes, penalty))
        return finish_misses(result, states, self._atoms, penalty, tol, residual)


def require_spams() -> Callable[..., Any]:
    try:
        import spams
    except ImportError:
        raise FactorizeError(
            "The solver 'spams' needs an optional package: pip install spams-bin. Or use the solver 'auto'."
        ) from None
    return spams.lasso
