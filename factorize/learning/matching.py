"""Matching the factors of two dictionaries one to one, so that the total similarity of the pairs is largest.

A factor can be matched only with its few most similar candidates, so memory grows linearly with the number of
factors. If all its candidates are taken, it stays unmatched, because no other factor is close to being the same.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_matrix, hstack, identity
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from factorize.threads import map_blocks

# It returns the similarity (rows, columns) of some rows to every column, from -1 to 1.
Similarity = Callable[[slice], np.ndarray]

_CANDIDATES = 64
_BLOCK = 256
COLUMN_BLOCK = 16 * _BLOCK  # so that a thread's memory does not grow with the dictionary


def match(similarity: Similarity, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the column that each row is matched with, and their similarity. An unmatched row gets -1 and 0."""
    count, block = min(_CANDIDATES, columns), int(np.clip(_BLOCK * COLUMN_BLOCK // columns, 16, _BLOCK))

    def candidates(block: slice) -> tuple[np.ndarray, np.ndarray]:
        scores = similarity(block)
        best = np.argpartition(-scores, count - 1, axis=1)[:, :count]
        return best.copy(), np.take_along_axis(scores, best, 1).clip(0, 1)

    best, scores = map(np.concatenate, zip(*map_blocks(candidates, rows, block, None), strict=True))
    # An edge cannot have weight zero, so all get 1 more. Each row has an extra column that stands for no match.
    edges = csr_matrix((1 + scores.ravel().astype(float), best.ravel(), count * np.arange(rows + 1)), (rows, columns))
    _, partners = min_weight_full_bipartite_matching(hstack([edges, identity(rows)], "csr"), maximize=True)
    found = np.where(best == partners[:, None], scores, 0).max(axis=1)
    return np.where(found > 0, partners, -1), found


def nearest_cosines(atoms: np.ndarray) -> np.ndarray:
    """Return the cosine of each unit-length atom with the nearest other atom."""

    def nearest(block: slice) -> np.ndarray:
        best = np.full(block.stop - block.start, -1, atoms.dtype)
        for first in range(0, len(atoms), COLUMN_BLOCK):
            cosines = atoms[block] @ atoms[first : first + COLUMN_BLOCK].T
            if first <= block.start < first + COLUMN_BLOCK:
                np.fill_diagonal(cosines[:, block.start - first :], -1)
            np.maximum(best, cosines.max(axis=1), out=best)
        return best

    return np.concatenate(map_blocks(nearest, len(atoms), _BLOCK, None))


class Correlations:
    """Correlations between the activations of two dictionaries' factors. A constant factor has correlation 0."""

    def __init__(self, ours: csr_matrix, theirs: csr_matrix) -> None:
        self._ours, self._our_means = self._scaled(ours)
        self._theirs, self._their_means = self._scaled(theirs)
        self._ours = self._ours.T.tocsr()

    @staticmethod
    def _scaled(codes: csr_matrix) -> tuple[csr_matrix, np.ndarray]:
        """Scale each column so that it has unit length once centred. Also return the length of its scaled mean."""
        states, factors = max(codes.shape[0], 1), codes.shape[1]
        sums, squares = (np.bincount(codes.indices, codes.data.astype(float) ** n, factors) for n in (1, 2))
        spread = squares - sums**2 / states
        scales = np.where(spread > 1e-9 * squares, np.maximum(spread, 1e-300) ** -0.5, 0)
        scaled = csr_matrix((codes.data * scales[codes.indices], codes.indices, codes.indptr), codes.shape)
        return scaled, sums * scales / np.sqrt(states)

    def __call__(self, rows: slice) -> np.ndarray:
        return (self._ours[rows] @ self._theirs).toarray() - np.outer(self._our_means[rows], self._their_means)

    def between(self, partners: np.ndarray) -> np.ndarray:
        """Return the correlation of each of our factors with its partner among theirs."""
        products = self._ours.multiply(self._theirs.T.tocsr()[partners]) @ np.ones(self._ours.shape[1])
        return (products - self._our_means * self._their_means[partners]).clip(-1, 1)
