"""Outlier dimensions: the few that hold far more of a layer's energy than the rest, and when that harms a dictionary.

The lasso counts error in every dimension alike, so it spends its non-zeros on those that are largest.
"""

from collections.abc import Sequence

import numpy as np

from factorize.learning.outliers import ordinary_mask

OUTLYING = 25  # times the median dimension's energy, so five times its size
HARMFUL = 0.5  # of a layer's energy, held by its outlier dimensions


def energies(states: np.ndarray) -> np.ndarray:
    """(width,) each dimension's share of the states' squared length."""
    sums = np.einsum("ij,ij->j", states, states, dtype=np.float64)
    return sums / (sums.sum() or 1)


def outlying(shares: np.ndarray) -> np.ndarray:
    """Those dimensions, largest first."""
    return np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > OUTLYING * np.median(shares))]


def dominance(ordinary: np.ndarray, normalize: str) -> float:
    """The share of the energy that outlier dimensions still hold under `center` or `none`."""
    shares = energies(ordinary - ordinary.mean(axis=0) if normalize == "center" else ordinary)
    return float(shares[outlying(shares)].sum())


def is_harmed(shares: Sequence[float]) -> bool:
    """Layers share the dictionary, so a single one does not decide."""
    return bool(np.median(shares) > HARMFUL)


def recommend(centred: Sequence[float]) -> str:
    """From each layer's `dominance` under `center`."""
    return "standardize" if is_harmed(centred) else "center"


def harm(states: np.ndarray, normalize: str) -> str | None:
    """A warning, from raw states (layers, tokens, width). Too few tokens show nothing."""
    if normalize == "standardize" or states.shape[1] < 50:
        return None
    ordinary = [layer[ordinary_mask(layer)] for layer in states]
    if not is_harmed(shares := [dominance(layer, normalize) for layer in ordinary]):
        return None
    return (
        f"With --normalize {normalize}, a few dimensions hold {np.median(shares):.0%} of a typical layer's energy, so "
        f"the dictionary will mostly describe those. Train with --normalize "
        f"{recommend([dominance(layer, 'center') for layer in ordinary])}; `factorize study outliers` shows them."
    )
