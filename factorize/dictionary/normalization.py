"""The normalisation `x = (state - mean[layer]) / scale[layer]`, and the rule that finds outliers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from factorize.learning.outliers import norm_limit, ordinary_mask, row_norms

_SMALLEST_SCALE = 1e-3  # relative to the layer's scale, so that `standardize` does not blow up a constant dimension


@dataclass(frozen=True)
class Normalization:
    """Each layer's mean, scale and outlier norm. A *layer index* is a position in the run's list of layers."""

    mean: np.ndarray  # (layers, width)
    scale: np.ndarray  # (layers, width)
    outlier_norm: np.ndarray  # (layers,)
    # Whether each state's own mean is subtracted first. This changes nothing for a model whose LayerNorms do so too.
    is_centred: bool = False

    @classmethod
    def fit(cls, layers: Iterable[np.ndarray], method: str) -> "Normalization":
        """Fit a normalisation to a sample of raw states from each layer."""
        fitted = zip(*(_fit_layer(states, method) for states in layers), strict=True)
        mean, scale, outlier_norm = (np.array(part, np.float32) for part in fitted)
        return cls(mean, scale, outlier_norm)

    @classmethod
    def around(cls, layers: Iterable[np.ndarray], mean: np.ndarray, scale: np.ndarray | None) -> "Normalization":
        """Fit a normalisation with a given `mean`. If `scale` is None, one scale is fitted for each layer."""
        scales, limits = [], []
        for layer_index, states in enumerate(layers):
            ordinary = states[ordinary_mask(states)] - mean[layer_index]
            spread = np.sqrt(np.square(ordinary).mean(dtype=np.float64)) or 1
            scales.append(np.full(mean.shape[1], spread) if scale is None else scale[layer_index])
            limits.append(norm_limit(row_norms(ordinary / scales[-1])))
        return cls(np.array(mean, np.float32), np.array(scales, np.float32), np.array(limits, np.float32))

    def divided_by(self, weights: np.ndarray) -> "Normalization":
        """Return the normalisation that also divides each layer's states by its entry of `weights`."""
        return replace(self, scale=self.scale * weights[:, None], outlier_norm=self.outlier_norm / weights)

    def apply(self, states: Any, layer_index: np.ndarray | int) -> Any:
        """Return raw `states` (states, width), an array or a tensor, normalised."""
        states = less_own_mean(states) if self.is_centred else states
        return (states - _like(states, self.mean[layer_index])) / _like(states, self.scale[layer_index])

    def undo(self, states: Any, layer_index: int) -> Any:
        """Return the raw states that normalised ones stand for."""
        return states * _like(states, self.scale[layer_index]) + _like(states, self.mean[layer_index])

    def outliers(self, normalized: Any, layer_indexes: np.ndarray | int) -> Any:
        """Return a mask (states,) of the outliers. Give one layer index for all states, or one for each."""
        norms = row_norms(normalized) if isinstance(normalized, np.ndarray) else normalized.norm(dim=1)
        return norms > _like(norms, self.outlier_norm[layer_indexes])


def less_own_mean(states: Any) -> Any:
    return states - states.mean(1)[:, None]


def _like(states: Any, array: np.ndarray) -> Any:
    """Return `array` unchanged for NumPy states, and with the states' dtype and device for a tensor."""
    return array if isinstance(states, np.ndarray) else states.new_tensor(array)


def _fit_layer(states: np.ndarray, method: str) -> tuple[np.ndarray, np.ndarray, float]:
    width, ordinary = states.shape[1], states[ordinary_mask(states)]
    mean, scale = np.zeros(width, np.float32), np.ones(width, np.float32)
    if method != "none":
        mean = ordinary.mean(axis=0, dtype=np.float64).astype(np.float32)
        ordinary -= mean
        variance = np.square(ordinary).mean(axis=0, dtype=np.float64)
        scale *= np.sqrt(variance.mean()) or 1
        if method == "standardize":
            scale = np.maximum(np.sqrt(variance), _SMALLEST_SCALE * scale).astype(np.float32)
    return mean, scale, norm_limit(row_norms(ordinary / scale))
