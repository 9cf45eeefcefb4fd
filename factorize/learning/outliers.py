"""Which states are too long to be let near the statistics. A few of them would draw every atom to themselves."""

import numpy as np

# A state this many times as far out as the median one is an outlier: it has the energy of 36 ordinary states.
OUTLIER_RATIO = 6.0


def row_norms(states: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", states, states))


def norm_limit(norms: np.ndarray) -> float:
    """States that sit exactly on the centre, as in a corpus of one repeated word, say nothing of the spread."""
    return OUTLIER_RATIO * float(np.median(norms[norms > 0])) if norms.any() else 1.0


def ordinary_mask(states: np.ndarray) -> np.ndarray:
    """Of one layer's raw states, all but the outliers."""
    centre = np.median(states[:: max(1, len(states) // 1000)], axis=0)
    distances = np.concatenate([row_norms(part - centre) for part in np.array_split(states, len(states) // 8192 + 1)])
    return distances <= norm_limit(distances)
