"""Small pieces of linear algebra that several studies use."""

import numpy as np

from factorize.dictionary.normalization import Normalization
from factorize.learning.learner import unit_rows


def standardized(states: np.ndarray, fitted: np.ndarray | slice = slice(None)) -> np.ndarray:
    """By the `fitted` rows. Outliers are cut down to size, so that one does not outweigh a thousand others."""
    normalization = Normalization.fit([states[fitted]], "standardize")
    found = normalization.apply(states, 0)
    outliers = normalization.outliers(found, 0)
    found[outliers] = unit_rows(found[outliers]) * np.sqrt(found.shape[1])
    return found


def plane(points: np.ndarray) -> np.ndarray:
    """(points, 2): their two leading principal components."""
    left, sizes, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return np.pad(left[:, :2] * sizes[:2], ((0, 0), (0, max(0, 2 - len(sizes)))))
