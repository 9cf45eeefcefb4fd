"""A treebank's dependency trees, and how well a matrix of distances between words recovers them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.stats import rankdata

from factorize.corpus.treebanks import Sentence
from factorize.errors import FactorizeError
from factorize.questions.study.subject import Subject
from factorize.store.arrays import bounds_of

_CORRELATED = range(5, 51)  # the sentence lengths over which Hewitt and Manning average the correlation


def with_trees(sentences: list[Sentence], where: str) -> tuple[list[Sentence], int]:
    """Return the sentences that have a tree, and the number that have none."""
    kept = [sentence for sentence in sentences if sentence.parents() is not None]
    if not kept:
        raise FactorizeError(f"{where} has no trees: its HEAD column, the seventh, is empty. Give a parsed treebank.")
    return kept, len(sentences) - len(kept)


def spans_of(sentences: list[Sentence]) -> list[tuple[str, int, int]]:
    return [(sentence.text, word.start, word.end) for sentence in sentences for word in sentence.words]


def with_every_word(subject: Subject, sentences: list[Sentence]) -> list[Sentence]:
    """Return the sentences of which the tokenizer drops no word."""
    bounds = bounds_of([len(sentence.words) for sentence in sentences])
    dropped = np.split(subject.align(spans_of(sentences)).window < 0, bounds[1:-1])
    return [sentence for sentence, words in zip(sentences, dropped, strict=False) if not words.any()]


def wholly_seen(subject: Subject, sentences: list[Sentence]) -> list[Sentence]:
    """Return the sentences of which the tokenizer drops no word, and note how many others are left out."""
    if len(kept := with_every_word(subject, sentences)) < len(sentences):
        subject.note(f"{len(sentences) - len(kept):,} sentence(s) are left out, as the tokenizer drops a word of each.")
    return kept


@dataclass(frozen=True)
class Tree:
    first: int  # the row of the tree's first word, among the words of all trees
    parents: np.ndarray  # (words,) -1 for the root
    scored: np.ndarray  # (words,) a mask of the words that are not punctuation

    def __len__(self) -> int:
        return len(self.parents)

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + len(self))

    def pythagorean(self) -> np.ndarray:
        """Return a point for each word (words, words), such that squared distances are tree distances."""
        points, above = np.zeros((len(self), len(self)), np.float32), np.arange(len(self))  # an axis for each edge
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
        """Count the edges between scored words that the minimum spanning tree of `distances` finds, and all of them."""
        among = np.ix_(self.scored, self.scored)
        is_edge = self.distances[among] == 1
        if not is_edge.any():
            return 0, 0
        found = minimum_spanning_tree(np.triu(distances[among].astype(float) + 1, 1))  # 0 would mean no edge
        return int(is_edge[found.nonzero()].sum()), int(is_edge.sum()) // 2

    def spearman(self, distances: np.ndarray) -> float:
        """Return the Spearman correlation of each word's `distances` with its true ones, as a mean over the words."""
        ranks = rankdata([self.distances, distances], axis=2)
        ours, theirs = ranks - ranks.mean(axis=2, keepdims=True)
        sizes = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        return float(np.mean((ours * theirs).sum(axis=1) / np.maximum(sizes, 1e-30)))


def trees_of(sentences: list[Sentence]) -> list[Tree]:
    firsts = bounds_of([len(sentence.words) for sentence in sentences]).tolist()
    return [
        Tree(first, np.array(sentence.parents()), np.array([not word.is_punctuation for word in sentence.words]))
        for first, sentence in zip(firsts, sentences, strict=False)
    ]


def squared_distances(points: np.ndarray) -> np.ndarray:
    gram = points @ points.T
    return np.maximum(gram.diagonal() + gram.diagonal()[:, None] - 2 * gram, 0)


@dataclass(frozen=True)
class Parse:
    right: np.ndarray  # (trees,) the number of edges that were found
    edges: np.ndarray
    spearman: float | None

    @property
    def uuas(self) -> float:
        return float(self.right.sum() / max(self.edges.sum(), 1))


def score(trees: list[Tree], distances: list[np.ndarray]) -> Parse:
    """Score a matrix of distances for each tree. The correlation is averaged within each length, then over lengths."""
    by_length: dict[int, list[float]] = {}
    for tree, found in zip(trees, distances, strict=True):
        if len(tree) in _CORRELATED:
            by_length.setdefault(len(tree), []).append(tree.spearman(found))
    right, edges = np.array([tree.attachments(found) for tree, found in zip(trees, distances, strict=True)]).T
    return Parse(right, edges, float(np.mean([*map(np.mean, by_length.values())])) if by_length else None)


def score_points(trees: list[Tree], points: np.ndarray) -> Parse:
    """Score the squared distances between `points`, which have a row for each word."""
    return score(trees, [squared_distances(points[tree.rows]) for tree in trees])
