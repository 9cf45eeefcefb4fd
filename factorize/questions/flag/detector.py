"""A detector: some factors and phrases, and how they make a row's score. It is saved as plain JSON."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from factorize.corpus.sentences import split_sentences
from factorize.corpus.terms import clauses
from factorize.corpus.windows import Window
from factorize.errors import FactorizeError, first_line, option, setting
from factorize.factors.descriptions import description_of
from factorize.factors.factor import short_name
from factorize.progress import Report
from factorize.questions.flag.result import UsedFactor
from factorize.session import Session
from factorize.store.disk import write_file
from factorize.store.entries import read_document
from factorize.store.reader import Reader

_NEARLY_AS_GOOD, _MOST_MATCHES = 0.95, 4  # A query takes the factors that match this nearly as well as the best.
_ALSO_NEAR = 0.75
_LEAST_COSINE = 0.45  # An atom that is further from a query is about something else.


def short_phrases(text: str) -> set[str]:
    """Return every run of one to three words in a text."""
    parts = (words for start, end in split_sentences(text) for words in clauses(text[start:end]))
    return {
        " ".join(words[at : at + size]) for words in parts for size in (1, 2, 3) for at in range(len(words) - size + 1)
    }


class Detector(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Without a `bias`, the score is the largest strength. With one, it is the probability of a logistic regression."""

    format: Literal["factorize-detector"] = "factorize-detector"
    version: Literal[1] = 1
    dictionary: str  # a hash of the atoms, which give the factors' numbers their meaning
    unit: str
    about: str
    factors: Annotated[list[UsedFactor], msgspec.Meta(min_length=1)]
    phrases: dict[str, float] = {}  # the weight of each phrase, which a text has or lacks
    bias: float | None = None
    cut: float = 1.0

    @property
    def layers(self) -> list[int]:
        return sorted({own.layer for own in self.factors})

    def by_factors(self, strengths: np.ndarray) -> np.ndarray:
        """Return what the factors add to each row's score, from their strengths (rows, factors)."""
        return strengths.max(axis=1) if self.bias is None else np.sqrt(strengths) @ [own.weight for own in self.factors]

    def by_phrases(self, texts: Sequence[str]) -> np.ndarray:
        """Return what the phrases add to each text's score."""
        if not self.phrases:
            return np.zeros(len(texts))
        return np.array([math.fsum(self.phrases.get(own, 0) for own in short_phrases(text)) for text in texts])

    def scores(self, strengths: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        from scipy.special import expit

        total = self.by_factors(strengths) + self.by_phrases(texts)
        return total if self.bias is None else expit(total + self.bias)


def dictionary_hash(reader: Reader) -> str:
    return hashlib.sha256(reader.dictionary.atoms.tobytes()).hexdigest()[:24]


def factor_name(reader: Reader, factor: int) -> str:
    found = description_of(reader, factor)
    return reader.labels.read().get(factor) or (found and found.text) or short_name(reader, factor)


def for_factors(session: Session, factors: list[int], about: str) -> Detector:
    """Return a detector that flags a row in which any of some factors is present, at that factor's peak layer."""
    reader, thresholds = session.reader, session.reader.thresholds
    if dead := [factor for factor in factors if not reader.table.importance[factor].any()]:
        raise FactorizeError(f"Factor {dead[0]} never fires on the run's corpus, so nothing says when it is present.")
    used = [UsedFactor(own, reader.peak_layer(own), float(thresholds[own]), 1.0) for own in factors]
    return Detector(dictionary=dictionary_hash(reader), unit=session.folder.unit, about=about, factors=used)


def _matches(session: Session, query: str, embedding_model: str | None, report: Report) -> np.ndarray:
    """Return how well each factor matches a query. A sentence model's own run compares its atoms with the query."""
    if session.folder.manifest.model.states != "embedding" or embedding_model:
        from factorize.questions.find.finder import Finder

        return Finder.of(session, embedding_model).scores(query, report)
    coder = session.any_coder()
    [(_, states)] = coder.normalized_states([Window.of_unit(query, 0)], session.reader.layers)
    cosines = coder.dictionary.unit_atoms @ states[0] / max(np.linalg.norm(states[0]), 1e-30)
    return cosines * (cosines >= _LEAST_COSINE)


def for_query(session: Session, query: str, embedding_model: str | None, report: Report) -> tuple[Detector, list[str]]:
    """Return a detector, and a note that names any broader factors. A query does not say how broadly it is meant."""
    scores = _matches(session, query, embedding_model, report) * session.reader.table.importance.any(axis=1)
    if scores.max() <= 0:
        raise FactorizeError(
            f"No factor of {session.folder.name} is about {query[:60]!r}, so its corpus has little of that. Try other "
            f"words; or label some rows, and give that column as {option('target')}."
        )
    best = np.argsort(-scores, kind="stable")[:_MOST_MATCHES]
    used, fired = best[scores[best] >= _NEARLY_AS_GOOD * scores.max()], session.reader.table.fired.sum(axis=1)
    broader = [own for own in best if scores[own] >= _ALSO_NEAR * scores.max() and fired[own] > fired[used].max()]
    named = "; ".join(f"{own} ({short_name(session.reader, own)})" for own in broader)
    note = f"Broader factors match the query nearly as well: {named}. For more rows, give one as {option('factors')}."
    return for_factors(session, used.tolist(), f"“{query}”"), [note] * bool(broader)


def save_detector(detector: Detector, path: Path) -> None:
    write_file(path, msgspec.json.format(msgspec.json.encode(detector), indent=1))


def load_detector(session: Session, path: Path) -> Detector:
    try:
        detector = msgspec.convert(read_document(path), Detector)
    except (OSError, ValueError) as error:
        raise FactorizeError(f"{path} is not a detector that {option('save')} wrote: {first_line(error)}") from None
    reader = session.reader
    if (detector.dictionary, detector.unit) != (dictionary_hash(reader), session.folder.unit):
        raise FactorizeError(
            f"The detector {path} was made with another dictionary or {setting('unit')} than {session.folder.name} "
            "has, so its factors mean something else here. Give the run that it was made with."
        )
    for own in detector.factors:
        session.at(own.factor, own.layer)
        if own.threshold <= 0:
            raise FactorizeError(f"The detector {path} gives factor {own.factor} a threshold that is not positive.")
    return detector
