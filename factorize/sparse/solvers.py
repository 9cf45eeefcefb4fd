"""Choosing a solver, and `sparse_encode`, which checks its arguments and runs one."""

import numpy as np
from numpy.typing import ArrayLike

from factorize.config import SOLVERS
from factorize.errors import FactorizeError, warn
from factorize.sparse.active_set import ActiveSetSolver
from factorize.sparse.problem import DEFAULT_TOL, Solver, SparseCodes
from factorize.sparse.spams_solver import SpamsSolver, require_spams

# The active-set solver's Gram matrix takes 2 GiB at this size. Beyond it `auto` takes FISTA, which needs none.
MAX_GRAM_FACTORS = 32_768


def takes_fista(factors: int, name: str, device: str) -> bool:
    return name == "fista" or (name == "auto" and (device != "cpu" or factors > MAX_GRAM_FACTORS))


def check_solver(factors: int, name: str) -> None:
    if name not in SOLVERS:
        raise FactorizeError(f"There is no solver {name!r}. Choose one of: {', '.join(SOLVERS)}.")
    if name in ("active-set", "spams") and factors > MAX_GRAM_FACTORS:
        raise FactorizeError(
            f"The solver {name!r} keeps a Gram matrix, which for {factors:,} factors takes at least "
            f"{2 * factors**2 / 1e9:.1f} GB; it takes up to {MAX_GRAM_FACTORS:,} factors. Use 'fista'."
        )
    if name == "spams":
        require_spams()


def make_solver(atoms: np.ndarray, name: str = "auto", device: str = "cpu", threads: int | None = None) -> Solver:
    """Prepare `atoms` (factors, width), float32 or float64. Only FISTA uses `device`."""
    check_solver(len(atoms), name)
    if takes_fista(len(atoms), name, device):
        import torch

        from factorize.sparse.fista import FistaSolver

        return FistaSolver(torch.tensor(atoms, device=device))
    return SpamsSolver(atoms, threads) if name == "spams" else ActiveSetSolver(atoms, threads)


def report_misses(missed: int, states: int, worst: float, tol: float) -> None:
    if missed:
        warn(
            f"{missed:,} of {states:,} codes missed the tolerance {tol:g}; the worst violation is {worst:.3g}. "
            "The penalty is too small beside these states for the precision of their numbers: "
            "raise the penalty or the tolerance."
        )


def check_codes(result: SparseCodes, tol: float) -> None:
    missed = np.count_nonzero(~(result.violation <= tol))
    report_misses(int(missed), len(result.violation), result.violation.max(initial=0), tol)


def as_matrix(name: str, given: ArrayLike) -> np.ndarray:
    matrix = np.asarray(given)
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind not in "fiub":
        raise FactorizeError(
            f"{name} must be a matrix of real numbers with one vector a row; "
            f"got shape {matrix.shape} and type {matrix.dtype}."
        )
    if not np.isfinite(matrix).all():
        row = np.flatnonzero(~np.isfinite(matrix).all(axis=1))[0]
        raise FactorizeError(f"Row {row} of {name} holds NaN or infinity. Remove such rows.")
    return matrix


def sparse_encode(
    states: ArrayLike,
    atoms: ArrayLike,
    penalty: float,
    solver: str = "auto",
    tol: float = DEFAULT_TOL,
    *,
    device: str = "cpu",
    threads: int | None = None,
) -> SparseCodes:
    """Non-negative lasso codes of `states` (states, width) on `atoms` (factors, width).

    Each row is solved until its violation is at most `tol`; a row that cannot be gets a warning. The work is in
    float64 if `states` is, and otherwise in float32.
    """
    states, atoms = as_matrix("states", states), as_matrix("atoms", atoms)
    if states.shape[1] != atoms.shape[1] or len(atoms) == 0:
        raise FactorizeError(
            f"states has shape {states.shape} and atoms has shape {atoms.shape}. "
            "Both need one vector a row, of the same width, and there must be at least one atom."
        )
    for name, value in (("penalty", penalty), ("tol", tol)):
        if not 0 < value < np.inf:
            raise FactorizeError(f"{name} must be a positive number; got {value}.")
    atoms = atoms.astype(np.float64 if states.dtype == np.float64 else np.float32, copy=False)
    result = make_solver(atoms, solver, device, threads).solve(states, float(penalty), float(tol))
    check_codes(result, tol)
    return result
