"""Choosing a few columns that explain an outcome together, and do not repeat each other.

This is forward selection: each step takes the column that lowers the squared error of a regression the most, given the
controls and the columns before it. It works on a sparse matrix, which scikit-learn's selectors would make dense.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

FEWEST_CLUSTERS = 5  # in which a column must be other than zero
_LEAST_NEW = 0.5  # the share of a column's variance that the earlier ones must leave


@dataclass(frozen=True)
class Selection:
    columns: list[int]  # in the order in which they were taken
    explained: float  # the share of the outcome's variance that they add to the controls


def clusters_firing(features: csr_matrix, clusters: np.ndarray) -> np.ndarray:
    """Count for each column the clusters in which it is other than zero."""
    members = csr_matrix((np.ones(len(clusters), np.float32), (clusters, np.arange(len(clusters)))))
    return (members @ features).getnnz(axis=0)


def select(features: csr_matrix, outcome: np.ndarray, basis: np.ndarray, clusters: np.ndarray, count: int) -> Selection:
    """Choose up to `count` of the columns of `features` (units, columns), for an `outcome` (units, outcomes).

    `basis` has orthonormal columns that span the controls.
    """
    allowed = np.flatnonzero(clusters_firing(features, clusters) >= FEWEST_CLUSTERS)
    columns = features[:, allowed].T.tocsr().astype(np.float64)
    total = np.square(outcome - outcome.mean(axis=0)).sum()
    residual = outcome - basis @ (basis.T @ outcome)
    products, whole = columns @ residual, columns.power(2).sum(axis=1).A1
    variance = whole - np.square(columns @ basis).sum(axis=1)  # of what is left of each column
    least, chosen, explained = np.maximum(_LEAST_NEW * variance, 1e-6 * whole), list[int](), 0.0
    while len(chosen) < count and (is_open := variance > least).any():
        gains = np.where(is_open, np.square(products).sum(axis=1) / np.where(is_open, variance, 1), 0)
        if gains[best := int(gains.argmax())] <= 1e-9 * total:
            break
        column = columns[best].toarray()[0]
        column -= basis @ (basis.T @ column)
        column /= np.linalg.norm(column)
        overlaps = columns @ column
        products -= np.outer(overlaps, column @ residual)
        variance -= overlaps**2
        basis, explained = np.column_stack([basis, column]), explained + gains[best] / total
        chosen.append(int(allowed[best]))
    return Selection(chosen, explained)
