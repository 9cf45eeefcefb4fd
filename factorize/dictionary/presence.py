"""When a factor counts as *present*. Weaker activations help to rebuild a state, but say little about its text.

A factor's threshold is a multiple of its *typical activation*: the mean of its activations, each weighted by a power of
itself. The many weak activations hardly move that mean, and unlike the largest one it does not grow with the corpus.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_OF_A_UNIT = 0.5  # the multiple for sentences and passages, whose few activations mostly mean something
KEPT_MASS = 0.54  # For tokens, the multiple is the largest that leaves this share of all activation present.
_LARGEST = 0.7  # Where few activations are weak, a larger multiple would cut through those that mean something.
_OF_IMPORTANCE = 0.22  # what that rule comes to for the median factor of BERT, with the recipe of format 2


def fit_thresholds(codes: "csr_matrix", unit: str) -> np.ndarray:
    """Return each factor's threshold (factors,), from a sample of codes. One that is not in it gets the median."""
    activations = codes.data.astype(np.float64)
    weights = activations**2 if unit == "token" else activations  # Tokens have far more weak activations.
    totals, sums = (np.bincount(codes.indices, own, codes.shape[1]) for own in (weights, weights * activations))
    if not (fires := totals > 0).any():
        return np.ones(codes.shape[1], np.float32)
    typical = np.divide(sums, totals, out=np.full(len(sums), np.median(sums[fires] / totals[fires])), where=fires)
    multiple = _OF_A_UNIT
    if unit == "token":
        multiples = activations / typical[codes.indices]
        multiple = min(np.quantile(multiples, 1 - KEPT_MASS, weights=activations, method="inverted_cdf"), _LARGEST)
    return (multiple * typical).astype(np.float32)


def estimated_thresholds(importance: np.ndarray) -> np.ndarray:
    """Estimate the thresholds from the importance (factors, layers), for a dictionary that stores none."""
    peaks = importance.max(axis=1)
    return np.where(peaks > 0, _OF_IMPORTANCE * peaks, 1).astype(np.float32)


def where_present(codes: Any, thresholds: np.ndarray | None) -> "csr_matrix":
    """Return sparse codes (rows, factors) without the activations under their thresholds, if there are any."""
    if thresholds is None:
        return codes
    present = codes.tocsr(copy=True)
    present.data[present.data < thresholds[present.indices]] = 0
    present.eliminate_zeros()
    return present


def strengths_of(codes: Any, thresholds: np.ndarray) -> "csr_matrix":
    """Return the activations that are present, as multiples of their thresholds."""
    strengths = where_present(codes, thresholds)
    strengths.data /= thresholds[strengths.indices]
    return strengths
