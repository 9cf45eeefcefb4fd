"""Finding factors from a query in plain words, or from example texts.

Each factor has texts that stand for it (see `evidence`). FAISS finds the texts that are nearest to the query, and each
of those votes for its factors: the more, the nearer it is and the more of a factor's contexts it stands for.

A factor's strength in a text is its largest activation there, as a share of its importance at its peak layer, and at
most 1. Its score is its mean strength in the `like` texts minus that in the `unlike` texts. The mean over the `like`
texts is of square roots, and is then squared, so that firing in all of them counts more than firing strongly in one.
"""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_matrix, vstack

from factorize.config import PathLike
from factorize.corpus.words import trim
from factorize.errors import FactorizeError, option
from factorize.factors.descriptions import RULE_DESCRIPTIONS
from factorize.factors.factor import describe_factor
from factorize.model.text_coder import Coder
from factorize.progress import Report
from factorize.questions.find.evidence import Evidence, context_evidence, name_evidence
from factorize.questions.find.result import FoundFactor, Span
from factorize.questions.find.vectors import cached_vectors, load_embedder, model_name
from factorize.session import Session
from factorize.store.index import can_load_faiss, new_faiss_index
from factorize.store.reader import Reader

_ROUNDING = 1e-3  # a smaller score may come from the solver's tolerance alone
_NEAREST = 2000  # texts of each sort that may vote


class _Example:
    def __init__(self, reader: Reader, coder: Coder, text: str) -> None:
        if not (windows := coder.windows_of(text)):
            cure = f"Give {option('like')} and {option('unlike')} some words."
            raise FactorizeError(f"The example {text[:40]!r} has no tokens. {cure}")
        self._text = text
        self._spans = [
            [window.offset + at for at in trim(window.text, start, end)]
            for window in windows
            for _, start, end in window.tokens.tolist()
        ]
        peaks = np.array(reader.layers)[reader.table.importance.argmax(axis=1)]
        parts: dict[int, list[csc_matrix]] = {layer: [] for layer in np.unique(peaks).tolist()}
        for layer, states in coder.normalized_states(windows, list(parts)):
            codes = coder.dictionary.encode_normalized(states, layer).multiply(peaks == layer)
            parts[layer].append(codes.multiply(~coder.dictionary.outliers(states, layer)[:, None]))
        self._codes = reduce(add, (vstack(own, "csc") for own in parts.values()))  # (tokens, factors)
        self.largest = self._codes.max(axis=0).toarray()[0]

    def span(self, factor: int) -> Span:
        start, end = self._spans[self._codes[:, factor].toarray().argmax()]
        return Span(self._text, start, end, float(self.largest[factor]))


class Contrast:
    def __init__(self, reader: Reader, coder: Coder, like: list[str], unlike: list[str]) -> None:
        self._like, others = ([_Example(reader, coder, text) for text in texts] for texts in (like, unlike))
        importance = np.maximum(reader.table.importance.max(axis=1), np.finfo(np.float32).tiny)
        liked, unliked = ([np.minimum(e.largest, importance) / importance for e in own] for own in (self._like, others))
        self.has_like, self.scores = bool(like), np.zeros(reader.factors)
        self.scores += np.mean(np.sqrt(liked), axis=0) ** 2 if like else 0
        self.scores -= np.mean(unliked, axis=0) if unlike else 0
        self.scores[np.abs(self.scores) < _ROUNDING] = 0

    def spans(self, factor: int) -> list[Span]:
        """Return where the factor fires in each `like` text, if it does."""
        return [example.span(factor) for example in self._like if example.largest[factor] > 0]


class _Vote(NamedTuple):
    """A text's vote is `weight * (cosine - floor) / (1 - floor)`, where that is positive."""

    floor: float
    weight: float


_VOTES = {
    "words": _Vote(0.35, 1.0),
    "kinds": _Vote(0.4, 1.0),
    "passages": _Vote(0.1, 1.0),
    "descriptions": _Vote(0.2, 0.5),
    "labels": _Vote(0.3, 2.0),
}


class _Index:
    def __init__(self, evidence: Evidence, vectors: np.ndarray) -> None:
        self.shares, self._vectors = evidence.shares, vectors
        self._faiss = new_faiss_index(vectors.shape[1]) if can_load_faiss() else None
        if self._faiss:
            self._faiss.add(vectors.astype(np.float32))
            self._vectors = vectors[:0].copy()

    def nearest(self, query: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers and the cosines of the nearest texts."""
        count = min(_NEAREST, self.shares.shape[1])
        if self._faiss and count:
            [cosines], [numbers] = self._faiss.search(query[None], count)
            return numbers, cosines
        cosines = self._vectors @ query
        numbers = np.argsort(-cosines)[:count]
        return numbers, cosines[numbers]


class Finder:
    def __init__(self, reader: Reader, name: str, device: str) -> None:
        self._reader, self._name, self._embedder = reader, name, load_embedder(name, device)
        self._of_contexts: dict[str, _Index] | None = None
        self._of_names: dict[str, tuple[object, _Index]] = {}

    @classmethod
    def of(cls, session: Session, embedding_model: PathLike | None) -> "Finder":
        """Return the finder of the session's last query, or a new one if that had another sentence model."""
        finder, name = session.memory.get("finder"), model_name(embedding_model)
        if finder is None or finder._name != name:
            session.memory["finder"] = finder = cls(session.reader, name, session.source.device)
        return finder

    def _index(self, sort: str, evidence: Evidence, report: Report) -> _Index:
        key = f"{self._reader.results(RULE_DESCRIPTIONS).key} {sort}"
        return _Index(evidence, cached_vectors(self._embedder, evidence.texts, key, report))

    def _indexes(self, report: Report) -> dict[str, _Index]:
        """Return an index for each sort of text. Those of labels and descriptions are made again when they change."""
        if self._of_contexts is None:
            found = context_evidence(self._reader) if self._reader.folder.has("text") else {}
            self._of_contexts = {sort: self._index(sort, evidence, report) for sort, evidence in found.items()}
        for sort, entries in name_evidence(self._reader).items():
            if sort not in self._of_names or self._of_names[sort][0] != entries:
                self._of_names[sort] = entries, self._index(sort, Evidence.of(entries, self._reader.factors), report)
        return self._of_contexts | {sort: index for sort, (_, index) in self._of_names.items()}

    def scores(self, query: str, report: Report) -> np.ndarray:
        """Return each factor's summed votes."""
        indexes = self._indexes(report)
        if not any(index.shares.nnz for index in indexes.values()):
            raise FactorizeError(
                f"{self._reader.folder.name} has no text, labels or descriptions that a query could be compared with. "
                f"Give an example sentence with {option('like')}."
            )
        vector, scores = self._embedder.of_query(query), np.zeros(self._reader.factors)
        for sort, index in indexes.items():
            (numbers, cosines), (floor, weight) = index.nearest(vector), _VOTES[sort]
            cosines = self._embedder.on_usual_scale(cosines)
            scores += index.shares[:, numbers] @ (weight * np.maximum(cosines - floor, 0) / (1 - floor))
        return scores


def rank_factors(reader: Reader, by_query: np.ndarray | None, contrast: Contrast | None, n: int) -> list[FoundFactor]:
    """Return the factors with the highest positive scores. With a query and examples, a factor must suit both."""
    scores = np.ones(reader.factors) if by_query is None else by_query
    if contrast:
        scores = scores * np.maximum(contrast.scores + (not contrast.has_like), 0)
    best = np.argsort(-scores, kind="stable")[:n]
    return [
        FoundFactor(
            **vars(describe_factor(reader, f)), score=float(scores[f]), spans=contrast.spans(f) if contrast else []
        )
        for f in best[scores[best] > 0].tolist()
    ]
