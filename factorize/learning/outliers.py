"""Finding outliers: states that are so long that a few would dominate all statistics and attract every atom."""

import numpy as np

# A state that is this many times as far from the centre as the median is an outlier. It has 36 times the energy.
OUTLIER_RATIO = 6.0


def row_norms(states: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", states, states))


def norm_limit(norms: np.ndarray) -> float:
    """Return the norm above which a state is an outlier. Zero norms, as from one repeated word, are ignored."""
    return OUTLIER_RATIO * float(np.median(norms[norms > 0])) if norms.any() else 1.0


def ordinary_mask(states: np.ndarray) -> np.ndarray:
    """Return a mask of the raw states of one layer that are not outliers."""
    centre = np.median(states[:: max(1, len(states) // 1000)], axis=0)
    distances = np.concatenate([row_norms(part - centre) for part in np.array_split(states, len(states) // 8192 + 1)])
    return distances <= norm_limit(distances)
