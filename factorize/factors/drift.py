"""Finding the factors that have another meaning at some layer. Such a factor is said to *drift*."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

STRONG = 0.6  # the share of its peak importance from which a factor matters at a layer
ALIKE = 0.5  # the correlation with the activations at its peak layer from which it means the same there


def drifting(importance: np.ndarray, codes_at: Callable[[int], "csr_matrix"]) -> np.ndarray:
    """Return where a factor matters, but fires on other tokens than at its peak, as a mask (factors, layers).

    `codes_at` gives the codes of the same tokens at any layer index. It is called twice for each, to save memory.
    """
    from scipy.sparse import diags

    peaks, layers = importance.argmax(axis=1), range(importance.shape[1])
    at_peak = sum(codes_at(at) @ diags(1.0 * (peaks == at)) for at in layers)

    def covariance(one: "csr_matrix", other: "csr_matrix") -> np.ndarray:
        return one.multiply(other).mean(axis=0).A1 - one.mean(axis=0).A1 * other.mean(axis=0).A1

    spread = covariance(at_peak, at_peak)
    is_unlike = [
        covariance(own, at_peak) < ALIKE * np.sqrt(np.maximum(covariance(own, own) * spread, 0))
        for own in map(codes_at, layers)
    ]
    return np.transpose(is_unlike) & (importance > STRONG * importance.max(axis=1, keepdims=True))
