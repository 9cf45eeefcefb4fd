"""Small pieces of linear algebra that several studies use."""

import numpy as np

from factorize.coding.normalization import Normalization


def units(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None], 1e-30)


def standardized(states: np.ndarray, fitted: np.ndarray | slice = slice(None)) -> np.ndarray:
    """By the `fitted` rows. Outliers are cut down to size, so that one does not outweigh a thousand others."""
    normalization = Normalization.fit([states[fitted]], "standardize")
    found = normalization.apply(states, 0)
    outliers = normalization.outliers(found, 0)
    found[outliers] = units(found[outliers]) * np.sqrt(found.shape[1])
    return found


def plane(points: np.ndarray) -> np.ndarray:
    """(points, 2): their two leading principal components."""
    left, sizes, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return np.pad(left[:, :2] * sizes[:2], ((0, 0), (0, max(0, 2 - len(sizes)))))
