"""How well states are rebuilt. Every figure is a ratio of sums, so none depends on how the states were batched."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from factorize.sparse.rebuilding import Rebuilt


@dataclass(frozen=True)
class Tally:
    """Over some states of one layer. The squared distances are kept for each dimension."""

    states: int
    fired: np.ndarray  # (factors,)
    activation: float
    worst: float  # violation
    mean: np.ndarray  # (width,)
    variance: np.ndarray  # squared distance from that mean
    error: np.ndarray
    refit_error: np.ndarray

    @classmethod
    def of(cls, states: np.ndarray, rebuilt: Rebuilt) -> "Tally":
        def squared(estimate: np.ndarray) -> np.ndarray:
            return np.square(states - estimate).sum(axis=0, dtype=np.float64)

        codes, mean = rebuilt.codes, states.sum(axis=0, dtype=np.float64) / max(len(states), 1)
        error = squared(rebuilt.plain)
        return cls(
            states=len(states),
            fired=np.bincount(codes.indices, minlength=codes.shape[1]),
            activation=float(codes.data.sum(dtype=np.float64)),
            worst=rebuilt.worst,
            mean=mean,
            variance=squared(mean.astype(states.dtype)),
            error=error,
            refit_error=error if rebuilt.refitted is None else squared(rebuilt.refitted),
        )

    def __add__(self, other: "Tally") -> "Tally":
        step, share = other.mean - self.mean, other.states / max(self.states + other.states, 1)
        return Tally(
            states=self.states + other.states,
            fired=self.fired + other.fired,
            activation=self.activation + other.activation,
            worst=max(self.worst, other.worst),
            mean=self.mean + share * step,
            variance=self.variance + other.variance + self.states * share * step**2,
            error=self.error + other.error,
            refit_error=self.refit_error + other.refit_error,
        )


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None


def fit(layers: Sequence[Tally]) -> dict[str, float | None]:
    """Variance is about each layer's own mean. None stands where there are no states, or no variance to explain."""
    variance = sum(layer.variance.sum() for layer in layers)
    return {
        "l0": ratio(sum(layer.fired.sum() for layer in layers), sum(layer.states for layer in layers)),
        "fvu": ratio(sum(layer.error.sum() for layer in layers), variance),
        "fvu_refit": ratio(sum(layer.refit_error.sum() for layer in layers), variance),
    }


def objective(layers: Sequence[Tally], penalty: float) -> float | None:
    total = sum(layer.error.sum() / 2 + penalty * layer.activation for layer in layers)
    return ratio(total, sum(layer.states for layer in layers))
