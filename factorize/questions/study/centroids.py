"""Telling a word's senses apart by the nearest centroid, in the whole space or in a learned part of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_matrix, issparse
from sklearn.preprocessing import normalize

from factorize.store.arrays import spans

_PAIRS_AT_ONCE = 20_000
_SHRINKAGE = 0.1  # of the within-sense scatter, towards a sphere


@dataclass(frozen=True)
class Lexicon:
    """Senses are numbered word by word, so each word's are a range."""

    senses: np.ndarray  # (examples,)
    word_of: np.ndarray  # (senses,) ascending
    train: np.ndarray  # (examples,) a mask of those that are learned from

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.senses[self.train], minlength=len(self.word_of))

    @cached_property
    def words(self) -> np.ndarray:
        return self.word_of[self.senses]

    @cached_property
    def choices(self) -> np.ndarray:
        """(examples,) how many senses of its word are learned."""
        return np.bincount(self.word_of, self.counts > 0).astype(int)[self.words]

    def centroids(self, vectors: Any) -> Any:
        """(senses, width), dense or sparse as `vectors` is."""
        rows = np.flatnonzero(self.train)
        weights = (1 / self.counts[self.senses[rows]]).astype(np.float32)
        return csr_matrix((weights, (self.senses[rows], rows)), (len(self.word_of), len(self.senses))) @ vectors

    def answers(self, rows: np.ndarray, vectors: Any = None) -> np.ndarray:
        """The learned sense that is nearest by cosine; of equal ones, or without `vectors`, the most frequent.

        A word that was never seen gets -1.
        """
        learned = np.flatnonzero(self.counts)
        firsts = np.searchsorted(self.word_of[learned], self.words[rows])
        asked, offered = np.repeat(np.arange(len(rows)), self.choices[rows]), learned[spans(firsts, self.choices[rows])]
        scores = np.zeros(len(asked))
        if vectors is not None:
            centroids = normalize(self.centroids(vectors))
            for start in range(0, len(asked), _PAIRS_AT_ONCE):
                part = slice(start, start + _PAIRS_AT_ONCE)
                ours, theirs = vectors[rows[asked[part]]], centroids[offered[part]]
                scores[part] = np.ravel((ours.multiply(theirs) if issparse(ours) else ours * theirs).sum(axis=1))
        order, found = np.lexsort((-offered, self.counts[offered], scores, asked)), np.full(len(rows), -1)
        best = order[np.diff(asked[order], append=len(rows)) > 0]
        found[asked[best]] = offered[best]
        return found

    def right(self, rows: np.ndarray, vectors: Any = None) -> np.ndarray:
        return self.answers(rows, vectors) == self.senses[rows]

    def sense_directions(self, vectors: np.ndarray) -> np.ndarray:
        """(width, width), best first: those along which a word's senses differ most, against uses of one sense.

        This is Fisher's discriminant, with both scatters summed over all words.
        """
        rows = np.flatnonzero(self.train & (self.choices > 1))
        of_senses = self.centroids(vectors)[self.senses[rows]]
        of_words = Lexicon(self.words, np.arange(self.word_of[-1] + 1), self.train).centroids(vectors)[self.words[rows]]
        between, within = ((gaps.T @ gaps).astype(float) for gaps in (of_senses - of_words, vectors[rows] - of_senses))
        sphere = np.eye(len(within)) * (np.trace(within) / len(within) or 1)
        return eigh(between, (1 - _SHRINKAGE) * within + _SHRINKAGE * sphere)[1][:, ::-1].astype(np.float32)
