"""Outlier dimensions: the few that hold far more of a layer's energy (sum of squares) than the others.

The lasso counts error in every dimension equally, so it spends its non-zeros on the largest dimensions.
"""

from collections.abc import Sequence

import numpy as np

from factorize.errors import setting
from factorize.learning.outliers import ordinary_mask

OUTLYING = 25  # an outlier dimension has this many times the median dimension's energy, so five times its size
HARMFUL = 0.5  # outlier dimensions do harm if they hold this share of a layer's energy


def energies(states: np.ndarray) -> np.ndarray:
    """Return each dimension's share (width,) of the states' energy."""
    sums = np.einsum("ij,ij->j", states, states, dtype=np.float64)
    return sums / (sums.sum() or 1)


def outlying(shares: np.ndarray) -> np.ndarray:
    """Return the outlier dimensions, largest first, given each dimension's share of the energy."""
    return np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > OUTLYING * np.median(shares))]


def dominance(ordinary: np.ndarray, normalize: str) -> float:
    """Return the share of the energy that outlier dimensions hold after the normalisation `center` or `none`."""
    shares = energies(ordinary - ordinary.mean(axis=0) if normalize == "center" else ordinary)
    return float(shares[outlying(shares)].sum())


def _is_harmed(shares: Sequence[float]) -> bool:
    """Say whether outlier dimensions dominate the median layer. One layer is not enough, as all share the atoms."""
    return bool(np.median(shares) > HARMFUL)


def recommend(centred: Sequence[float]) -> str:
    """Return the normalisation to use, given each layer's `dominance` under `center`."""
    return "standardize" if _is_harmed(centred) else "center"


def harm(states: np.ndarray, normalize: str) -> str | None:
    """Return a warning if outlier dimensions dominate raw states (layers, tokens, width). It needs 50 tokens."""
    if normalize == "standardize" or states.shape[1] < 50:
        return None
    ordinary = [layer[ordinary_mask(layer)] for layer in states]
    if not _is_harmed(shares := [dominance(layer, normalize) for layer in ordinary]):
        return None
    better = recommend([dominance(layer, "center") for layer in ordinary])
    return (
        f"With {setting('normalize', normalize)}, a few dimensions hold {np.median(shares):.0%} of a typical layer's "
        f"energy, so the dictionary will mostly describe those. Train with {setting('normalize', better)}; "
        "`factorize study outliers` shows them."
    )
