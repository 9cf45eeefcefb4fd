"""An exact solver in float64, for the few rows on which a fast solver gives up.

It is Lawson and Hanson's method. A linear solve minimises on the support. If an activation would turn negative, the
step ends there and that atom leaves; otherwise the worst violator enters. The cost does not depend on conditioning,
which slows first-order methods down when a support has nearly as many atoms as a state has dimensions.
"""

import numpy as np
from scipy.sparse import csr_matrix, vstack

from factorize.solvers.problem import SparseCodes, violation

# If the support's atoms are linearly dependent, this ridge sends the step along their null space until one leaves.
_RIDGE = 1e-12


def solve_row(state: np.ndarray, atoms: np.ndarray, code: np.ndarray, penalty: float, tol: float) -> np.ndarray:
    """Improve `code` (factors,) until its violation is at most `tol`. All arrays are float64."""
    code = code.copy()
    support = np.flatnonzero(code)
    gram = atoms[support] @ atoms[support].T
    for _ in range(20 * min(atoms.shape) + len(support)):
        if len(support):
            chosen, current = atoms[support], code[support]
            gradient = chosen @ (state - current @ chosen) - penalty
            step = np.linalg.solve(gram + _RIDGE * np.diag(gram.diagonal()), gradient)
            blocked = np.flatnonzero(current + step < 0)
            if len(blocked):
                shares = current[blocked] / -step[blocked]
                code[support] = np.maximum(current + shares.min() * step, 0)
                leaving = blocked[shares.argmin()]
                code[support[leaving]] = 0
                support = np.delete(support, leaving)
                gram = np.delete(np.delete(gram, leaving, 0), leaving, 1)
                continue
            code[support] += step
        gradient = atoms @ (state - code[support] @ atoms[support]) - penalty
        gradient[support] = 0
        entering = gradient.argmax()
        if gradient[entering] <= tol * penalty:
            break
        support = np.append(support, entering)
        gram = np.pad(gram, (0, 1))
        gram[-1] = gram[:, -1] = atoms[support] @ atoms[entering]
    return code


def finish_misses(
    result: SparseCodes, states: np.ndarray, atoms: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None
) -> SparseCodes:
    """Return `result` with the rows that missed `tol` solved exactly, and their violations computed again."""
    missed = np.flatnonzero(~(result.violation <= tol))
    if len(missed) == 0:
        return result
    atoms = atoms.astype(np.float64)
    rows = []
    for row in missed:
        start = result.codes[row].toarray()[0].astype(np.float64)
        if not np.isfinite(start).all():
            start[:] = 0
        code = solve_row(states[row].astype(np.float64), atoms, start, penalty, tol / 2)
        rows.append(csr_matrix(code.astype(result.codes.dtype)))
    solved = vstack(rows, format="csr")
    order = np.arange(len(states))
    order[missed] = len(states) + np.arange(len(missed))
    violations = result.violation.copy()
    violations[missed] = violation(states[missed], atoms, solved, penalty)
    if residual is not None:
        residual[missed] = states[missed] - solved @ atoms
    return SparseCodes(vstack([result.codes, solved], format="csr")[order], violations)
