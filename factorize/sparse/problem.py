"""The problem that every solver solves, and the certificate by which it stops.

    code = argmin 0.5 * ||state - code @ atoms||^2 + penalty * sum(code),  code >= 0

With `g = (state - code @ atoms) @ atoms.T - penalty`, a code is optimal when `g` is zero on its support and not
positive off it. Its *violation* is the largest departure from that, divided by the penalty.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import csr_matrix

DEFAULT_TOL = 1e-2


@dataclass(frozen=True)
class SparseCodes:
    """Codes, with the evidence of how exact they are."""

    codes: csr_matrix  # (states, factors)
    violation: np.ndarray  # (states,)


class Solver(Protocol):
    """A dictionary, prepared once for coding many states."""

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        """Code `states` (states, width). If `residual` is given, it receives `states - codes @ atoms`."""


def violation(states: np.ndarray, atoms: np.ndarray, codes: csr_matrix, penalty: float) -> np.ndarray:
    """Each row's violation, straight from the definition and in float64."""
    atoms = np.asarray(atoms, np.float64)
    worst = np.zeros(len(states))
    for start in range(0, len(states), 512):
        rows = slice(start, start + 512)
        gradient = (states[rows] - codes[rows] @ atoms) @ atoms.T - penalty
        support = codes[rows].nonzero()
        gradient[support] = np.abs(gradient[support])
        worst[rows] = gradient.max(axis=1, initial=0)
    return worst / penalty


def stack_rows(counts: np.ndarray, factors: np.ndarray, activations: np.ndarray, width: int) -> csr_matrix:
    """Codes from each row's count of non-zeros and the rows' entries, one row after another."""
    pointers = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    return csr_matrix((activations, factors, pointers), shape=(len(counts), width))
