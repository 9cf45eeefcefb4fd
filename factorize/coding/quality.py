"""How well a dictionary explains states."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from factorize.sparse.problem import DEFAULT_TOL, Solver
from factorize.sparse.refit import refit


@dataclass(frozen=True)
class Sums:
    """Over some states of one or more layers. They add up, so that a ratio does not depend on batches."""

    states: int
    nonzeros: int
    activation: float
    error: float  # squared
    refit_error: float | None
    variance: float  # squared distance from the mean of the state's own layer

    def __add__(self, other: "Sums") -> "Sums":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Sums(*(None if ours is None else ours + theirs for ours, theirs in pairs))  # type: ignore[arg-type]

    def figures(self, penalty: float) -> dict[str, float | None]:
        """None stands where there are no states, or no variance to explain."""
        figures = {
            "l0": _ratio(self.nonzeros, self.states),
            "fvu": _ratio(self.error, self.variance),
            "objective": _ratio(self.error / 2 + penalty * self.activation, self.states),
        }
        if self.refit_error is not None:
            figures["fvu_refit"] = _ratio(self.refit_error, self.variance)
        return figures


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _squares(values: np.ndarray) -> float:
    return float(np.square(values).sum(dtype=np.float64))


def variance(states: np.ndarray) -> float:
    return _squares(states - states.mean(axis=0, dtype=np.float64)) if len(states) else 0.0


def measure(
    layers: Sequence[np.ndarray], solver: Solver, penalty: float, atoms: np.ndarray | None = None
) -> list[Sums]:
    """For each layer's normalised states. Given the solver's `atoms`, codes are also refitted."""
    states = np.concatenate(layers)
    residual = np.empty_like(states)
    codes = solver.solve(states, penalty, DEFAULT_TOL, residual).codes
    refitted = None if atoms is None else states - refit(states, atoms, codes) @ atoms
    sums, start = [], 0
    for layer in layers:
        rows = slice(start, start + len(layer))
        refit_error = None if refitted is None else _squares(refitted[rows])
        activation = float(codes[rows].data.sum(dtype=np.float64))
        sums.append(
            Sums(len(layer), codes[rows].nnz, activation, _squares(residual[rows]), refit_error, variance(layer))
        )
        start = rows.stop
    return sums
