"""The problem that every solver solves, and the certificate by which it stops.

    code = argmin 0.5 * ||state - code @ atoms||^2 + penalty * sum(code),  code >= 0

With `g = (state - code @ atoms) @ atoms.T - penalty`, a code is optimal when `g` is zero on its support and not
positive off it. Its *violation* is the largest departure from that, divided by the penalty.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from factorize.errors import warn

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


@dataclass(frozen=True)
class SparseCodes:
    """Codes with the evidence of how exact they are, as `sparse_encode` returns them.

    Attributes
    ----------
    codes : scipy.sparse.csr_matrix
        A row for each state, and a column for each atom.
    violation : numpy.ndarray
        Each code's largest departure from the conditions of the optimum, as a share of the penalty.

    Examples
    --------
    >>> factorize.sparse_encode(X, run.atoms, penalty=1.0).violation.max()
    """

    codes: "csr_matrix"
    violation: np.ndarray


def joined(parts: Sequence[SparseCodes]) -> SparseCodes:
    from scipy.sparse import vstack

    if len(parts) == 1:
        return parts[0]
    codes = vstack([part.codes for part in parts], format="csr")
    return SparseCodes(codes, np.concatenate([part.violation for part in parts]))


def checked_codes(found: SparseCodes, tol: float) -> "csr_matrix":
    """Return the codes, after a warning if any of them misses the tolerance `tol`."""
    missed = np.count_nonzero(~(found.violation <= tol))
    report_misses(int(missed), len(found.violation), found.violation.max(initial=0), tol)
    return found.codes


def report_misses(missed: int, states: int, worst: float, tol: float) -> None:
    if missed:
        warn(
            f"{missed:,} of {states:,} codes missed the tolerance {tol:g}; the worst violation is {worst:.3g}. "
            "The penalty is too small for the floating-point precision of these states: "
            "raise the penalty or the tolerance."
        )


class Solver(Protocol):
    """A solver holds one dictionary, which it has prepared for encoding many states."""

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        """Encode `states` (states, width). If `residual` is given, it receives `states - codes @ atoms`."""


def violation(states: np.ndarray, atoms: np.ndarray, codes: "csr_matrix", penalty: float) -> np.ndarray:
    """Return each row's violation, computed in float64 directly from the definition."""
    atoms = np.asarray(atoms, np.float64)
    worst = np.zeros(len(states))
    for start in range(0, len(states), 512):
        rows = slice(start, start + 512)
        gradient = (states[rows] - codes[rows] @ atoms) @ atoms.T - penalty
        support = codes[rows].nonzero()
        gradient[support] = np.abs(gradient[support])
        worst[rows] = gradient.max(axis=1, initial=0)
    return worst / penalty


def stack_rows(counts: np.ndarray, factors: np.ndarray, activations: np.ndarray, width: int) -> "csr_matrix":
    """Build a sparse matrix from each row's count of non-zeros and the concatenated entries of all rows."""
    from scipy.sparse import csr_matrix

    pointers = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    return csr_matrix((activations, factors, pointers), shape=(len(counts), width))
