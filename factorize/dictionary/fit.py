"""Measures of how well codes reconstruct states. Each is a ratio of sums, so batching does not change it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_matrix

from factorize.solvers.problem import SparseCodes
from factorize.solvers.refit import refit


@dataclass(frozen=True)
class Reconstruction:
    """The codes of some normalised states, and the states that they reconstruct."""

    codes: csr_matrix  # (states, factors)
    plain: np.ndarray  # (states, width) codes @ atoms
    refitted: np.ndarray | None  # the same from refitted codes, which have no shrinkage
    worst: float = 0.0  # the largest violation

    @classmethod
    def of(cls, states: np.ndarray, found: SparseCodes, residual: np.ndarray, atoms: np.ndarray | None) -> Self:
        """Make a reconstruction from a solver's result. If `atoms` is None, the codes are not refitted."""
        refitted = None if atoms is None else refit(states, atoms, found.codes) @ atoms
        return cls(found.codes, states - residual, refitted, float(found.violation.max(initial=0)))


Rebuild = Callable[[np.ndarray], Reconstruction]


@dataclass(frozen=True)
class FitSums:
    """Sums over some states of one layer. The squared distances are kept for each dimension."""

    states: int
    fired: np.ndarray  # (factors,)
    activation: float
    worst: float  # the largest violation
    mean: np.ndarray  # (width,)
    variance: np.ndarray  # squared distance from that mean
    error: np.ndarray
    refit_error: np.ndarray

    @classmethod
    def of(cls, states: np.ndarray, rebuilt: Reconstruction) -> "FitSums":
        def squared(estimate: np.ndarray) -> np.ndarray:
            return np.square(states - estimate).sum(axis=0, dtype=np.float64)

        codes, mean = rebuilt.codes, states.sum(axis=0, dtype=np.float64) / max(len(states), 1)
        error = squared(rebuilt.plain)
        refit_error = error if rebuilt.refitted is None else squared(rebuilt.refitted)
        fired, activation = np.bincount(codes.indices, minlength=codes.shape[1]), codes.data.sum(dtype=np.float64)
        variance = squared(mean.astype(states.dtype))
        return cls(len(states), fired, float(activation), rebuilt.worst, mean, variance, error, refit_error)

    def __add__(self, other: "FitSums") -> "FitSums":
        step, share = other.mean - self.mean, other.states / max(self.states + other.states, 1)
        sums = {name: part + getattr(other, name) for name, part in vars(self).items()}
        sums["variance"] += self.states * share * step**2
        return replace(FitSums(**sums), worst=max(self.worst, other.worst), mean=self.mean + share * step)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None


def fit(layers: Sequence[FitSums]) -> dict[str, float | None]:
    """Return the sparsity and the unexplained share of variance, which is measured about each layer's own mean.

    A figure is None if there are no states, or no variance to explain.
    """
    variance = sum(layer.variance.sum() for layer in layers)
    return {
        "l0": ratio(sum(layer.fired.sum() for layer in layers), sum(layer.states for layer in layers)),
        "fvu": ratio(sum(layer.error.sum() for layer in layers), variance),
        "fvu_refit": ratio(sum(layer.refit_error.sum() for layer in layers), variance),
    }


def objective(layers: Sequence[FitSums], penalty: float) -> float | None:
    total = sum(layer.error.sum() / 2 + penalty * layer.activation for layer in layers)
    return ratio(total, sum(layer.states for layer in layers))
