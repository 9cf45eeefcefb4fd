"""When a factor counts as *present*. Weaker activations help to rebuild a state, but say little about its text.

A factor's threshold is a share of its *typical activation*: the mean of its activations, each weighted by itself. The
many weak activations hardly move that mean, and unlike the largest activation it does not grow with the corpus.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

# A token's code has dozens of activations, most of which mean nothing alone. A sentence's has three in a tier.
_OF_A_UNIT, _OF_A_TOKEN = 0.5, 0.7
_OF_IMPORTANCE = 0.22  # what the rule for tokens comes to, for the median factor of BERT


def moments_of(codes: "csr_matrix") -> np.ndarray:
    """Return the sums of each factor's activations and of their squares (2, factors)."""
    return np.stack([np.bincount(codes.indices, own, codes.shape[1]) for own in (codes.data, np.square(codes.data))])


def thresholds_from(moments: np.ndarray, unit: str) -> np.ndarray:
    """Return the activation from which each factor is present (factors,). It is infinite for one that never fires."""
    typical = np.divide(moments[1], moments[0], out=np.full(moments.shape[1], np.inf), where=moments[1] > 0)
    return (typical * (_OF_A_TOKEN if unit == "token" else _OF_A_UNIT)).astype(np.float32)


def estimated_thresholds(importance: np.ndarray) -> np.ndarray:
    """Estimate the thresholds from the importance (factors, layers), for a run of format 1 or 2, which stores none."""
    peaks = importance.max(axis=1)
    return np.where(peaks > 0, _OF_IMPORTANCE * peaks, np.inf).astype(np.float32)


def strengths_of(codes: Any, thresholds: np.ndarray) -> "csr_matrix":
    """Return sparse codes (rows, factors) as multiples of their thresholds, without the activations under those."""
    strengths = codes.tocsr(copy=True)
    strengths.data /= thresholds[strengths.indices]
    strengths.data[strengths.data < 1] = 0
    strengths.eliminate_zeros()
    return strengths
