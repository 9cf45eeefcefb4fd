"""Dependency trees as distances, and how well other distances give them back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.stats import rankdata

_CORRELATED = range(5, 51)  # the lengths of sentence over which Hewitt and Manning average


@dataclass(frozen=True)
class Tree:
    first: int  # the row of its first word among all trees' words
    parents: np.ndarray  # (words,) -1 for the root
    scored: np.ndarray  # (words,) a mask of those that are not punctuation

    def __len__(self) -> int:
        return len(self.parents)

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + len(self))

    def pythagorean(self) -> np.ndarray:
        """(words, words): each edge is a unit step along an axis of its own, so squared distance is tree distance."""
        points, above = np.zeros((len(self), len(self)), np.float32), np.arange(len(self))
        while (climbing := np.flatnonzero(self.parents[above] >= 0)).size:
            points[climbing, above[climbing]] = 1
            above[climbing] = self.parents[above[climbing]]
        return points

    @cached_property
    def distances(self) -> np.ndarray:
        return squared_distances(self.pythagorean())

    def chain(self) -> np.ndarray:
        return np.abs(np.subtract.outer(*[np.arange(len(self))] * 2))

    def attachments(self, distances: np.ndarray) -> tuple[int, int]:
        """Of the edges between scored words: how many their minimum spanning tree has, and how many there are."""
        among = np.ix_(self.scored, self.scored)
        is_edge = self.distances[among] == 1
        if not is_edge.any():
            return 0, 0
        found = minimum_spanning_tree(np.triu(distances[among].astype(float) + 1, 1))  # 0 would mean no edge
        return int(is_edge[found.nonzero()].sum()), int(is_edge.sum()) // 2

    def spearman(self, distances: np.ndarray) -> float:
        """The mean over words, of each one's distances to all."""
        ours, theirs = (
            ranks - ranks.mean(axis=1, keepdims=True) for ranks in rankdata([self.distances, distances], axis=2)
        )
        sizes = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        return float(np.mean((ours * theirs).sum(axis=1) / np.maximum(sizes, 1e-30)))


def squared_distances(points: np.ndarray) -> np.ndarray:
    products = points @ points.T
    return np.maximum(products.diagonal() + products.diagonal()[:, None] - 2 * products, 0)


@dataclass(frozen=True)
class Parse:
    right: np.ndarray  # (trees,) edges
    edges: np.ndarray
    spearman: float | None

    @property
    def uuas(self) -> float:
        return float(self.right.sum() / max(self.edges.sum(), 1))


def score(trees: list[Tree], distances: list[np.ndarray]) -> Parse:
    """The correlation is a mean over lengths of sentence, of the mean at each."""
    by_length: dict[int, list[float]] = {}
    for tree, found in zip(trees, distances, strict=True):
        if len(tree) in _CORRELATED:
            by_length.setdefault(len(tree), []).append(tree.spearman(found))
    right, edges = np.array([tree.attachments(found) for tree, found in zip(trees, distances, strict=True)]).T
    return Parse(right, edges, float(np.mean([*map(np.mean, by_length.values())])) if by_length else None)


def score_points(trees: list[Tree], points: np.ndarray) -> Parse:
    """By squared distances between `points`, which have a row for each word."""
    return score(trees, [squared_distances(points[tree.rows]) for tree in trees])
