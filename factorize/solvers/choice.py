"""The choice of a solver, and the public `sparse_encode`. A solver's libraries are imported only when it is made."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from factorize.config import DEFAULT_TOL, SOLVERS
from factorize.devices import choose_device, upload
from factorize.docstrings import documented
from factorize.errors import FactorizeError
from factorize.signals import interruptible
from factorize.solvers.problem import Solver, SparseCodes, checked_codes

MOST_SPAMS_FACTORS = 32_768  # at this size, SPAMS's Gram matrix takes 4 GiB
CUT = 0.8  # a refitted code drops the activations that are below this multiple of their factor's penalty


def takes_fista(name: str, device: str) -> bool:
    return name == "fista" or (name == "auto" and device != "cpu")


def check_solver(factors: int, name: str) -> None:
    if name not in SOLVERS:
        raise FactorizeError(f"There is no solver {name!r}. Choose one of: {', '.join(SOLVERS)}.")
    if name == "spams":
        from factorize.solvers.spams_solver import require_spams

        if factors > MOST_SPAMS_FACTORS:
            raise FactorizeError(
                f"The solver 'spams' keeps a Gram matrix, which for {factors:,} factors takes "
                f"{4 * factors**2 / 1e9:.1f} GB; it takes up to {MOST_SPAMS_FACTORS:,} factors. Use the solver 'auto'."
            )
        require_spams()


def make_solver(atoms: Any, name: str = "auto", device: str = "cpu", threads: int | None = None) -> Solver:
    """Return a lasso solver for float32 or float64 `atoms` (factors, width). Only FISTA uses `device` or a tensor."""
    check_solver(len(atoms), name)
    if takes_fista(name, device):
        from factorize.solvers.fista import FistaSolver

        return FistaSolver(upload(atoms, device))
    from factorize.solvers.active_set import ActiveSetSolver
    from factorize.solvers.spams_solver import SpamsSolver

    return SpamsSolver(atoms, threads) if name == "spams" else ActiveSetSolver(atoms, threads)


def make_refit_solver(atoms: Any, weights: np.ndarray | None, name: str, device: str, cut: float = CUT) -> Solver:
    """Return a solver for the codes that `refit_solver.py` defines. If `weights` is None, all weights are 1."""
    weights = np.ones(len(atoms)) if weights is None else weights
    if takes_fista(name, device):
        from factorize.solvers.fista_refit import FistaRefitSolver

        atoms = upload(atoms, device)
        return FistaRefitSolver(atoms, upload(weights, device).to(atoms.dtype), cut)
    from factorize.solvers.refit_solver import RefitSolver

    # Dividing an atom by its weight multiplies its activation, and so its penalty, by that weight.
    weights = weights.astype(atoms.dtype)
    return RefitSolver(atoms, weights, cut, make_solver(atoms / weights[:, None], name))


def from_any_library(given: Any) -> Any:
    """Convert a torch tensor to a NumPy array, and half precision to float32. Return anything else unchanged."""
    is_half = str(getattr(given, "dtype", "")).endswith("float16")  # bfloat16 too, which NumPy itself lacks
    if hasattr(given, "requires_grad"):
        return (given.float() if is_half else given).to_dense().numpy(force=True)
    return given.astype(np.float32) if is_half else given


def _as_matrix(name: str, given: ArrayLike) -> np.ndarray:
    matrix = np.asarray(from_any_library(given))
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind not in "fiub":
        raise FactorizeError(
            f"{name} must be a matrix of real numbers with one vector per row; "
            f"got shape {matrix.shape} and type {matrix.dtype}."
        )
    if not np.isfinite(matrix).all():
        row = np.flatnonzero(~np.isfinite(matrix).all(axis=1))[0]
        raise FactorizeError(f"Row {row} of {name} holds NaN or infinity. Remove such rows.")
    return matrix


@interruptible()
@documented(
    "The codes, and each one's violation.",
    "factorize.sparse_encode(X, run.atoms, penalty=1.0).codes",
    states="Of shape (states, width).",
    atoms="Of shape (factors, width).",
    penalty="The weight of the sum of a code's activations. A higher one gives fewer non-zeros.",
    solver="`active-set`, `fista` or `spams`. `auto` takes the first on a CPU, and FISTA on a GPU.",
    tol="Each row is solved until its violation is at most this. A row that cannot be gets a warning.",
    device="Where FISTA works: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.",
    threads="By default, `OMP_NUM_THREADS` or else all cores.",
)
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
    """Find the non-negative lasso code of each state on given atoms.

    The work is in float64 if `states` is, and otherwise in float32.
    """
    states, atoms = _as_matrix("states", states), _as_matrix("atoms", atoms)
    if states.shape[1] != atoms.shape[1] or len(atoms) == 0:
        raise FactorizeError(
            f"states has shape {states.shape} and atoms has shape {atoms.shape}. "
            "Both need one vector per row, of the same width, and there must be at least one atom."
        )
    for name, value in (("penalty", penalty), ("tol", tol)):
        if not 0 < value < np.inf:
            raise FactorizeError(f"{name} must be a positive number; got {value}.")
    atoms = atoms.astype(np.float64 if states.dtype == np.float64 else np.float32, copy=False)
    result = make_solver(atoms, solver, choose_device(device), threads).solve(states, float(penalty), float(tol))
    checked_codes(result, tol)
    return result
