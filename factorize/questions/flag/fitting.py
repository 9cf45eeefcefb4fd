"""Fitting a detector to a labelled column: a sparse logistic regression on factors' strengths and on short phrases.

Factors know what a text is about, and phrases its wording, which tells "I cannot help" from "I can help". Precision and
recall come from cross-validation. Texts that are nearly the same stay in one fold, and every choice is made without the
fold that is scored.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_matrix, hstack
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import chi2
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, precision_recall_curve

from factorize.errors import FactorizeError, option
from factorize.questions.flag.detector import Detector, dictionary_hash, short_phrases
from factorize.questions.flag.result import UsedFactor
from factorize.questions.relate.near_duplicates import find_families
from factorize.questions.relate.outcome import against_rest
from factorize.tables.coded_table import CodedTable
from factorize.tables.kinds import CLASSES, YES_NO
from factorize.tables.table import Cells, plain_spelling
from factorize.tables.variables import CellFormat, is_yes, read_variable

MOST_TEXTS = 30_000  # that a detector is fitted to; more would hardly change it
_FOLDS, _INNER_FOLDS = 5, 3
_FEWEST = 10  # distinct texts with the label, and without it
_FEWEST_USES, _MOST_FEATURES = 3, 2000  # of a phrase; and the factors and phrases that a regression tries
_FREEDOMS = (0.3, 1.0, 4.0)  # the inverse penalties that are tried


def read_labels(cells: Cells, positive: str | None, format: CellFormat) -> tuple[np.ndarray, str]:
    """Return 1, 0 or NaN for each row, and what 1 stands for. An empty cell is a row that nobody has labelled."""
    target = read_variable(cells, CLASSES, replace(format, named=plain_spelling(positive or "")))
    if positive is not None:
        target = against_rest(target, positive)
    elif target.kind != YES_NO or not is_yes(target.classes[1]):
        listed = ", ".join(repr(name[:30]) for name in target.classes[:8]) or "no values"
        raise FactorizeError(f"{target.name!r} has {listed}. Say which value to flag, with {option('positive')}.")
    return target.values, f"{target.name} = {target.classes[1]}"


@dataclass(frozen=True)
class _Fit:
    weights: np.ndarray
    bias: float
    cut: float = 0.5

    def probabilities(self, features: csr_matrix) -> np.ndarray:
        return expit(features @ self.weights + self.bias)


@dataclass(frozen=True)
class _Rows:
    features: csr_matrix
    labels: np.ndarray
    clusters: np.ndarray

    def __getitem__(self, mask: np.ndarray) -> "_Rows":
        return _Rows(self.features[mask], self.labels[mask], self.clusters[mask])

    def folds(self, count: int) -> Iterator[np.ndarray]:
        """Yield a mask of each fold. The clusters are dealt out in turn, first those that have the label."""
        _, clusters = np.unique(self.clusters, return_inverse=True)
        shuffled = np.random.default_rng(0).permutation(clusters.max() + 1)
        order = np.lexsort([shuffled, np.bincount(clusters, self.labels) == 0])
        return ((np.argsort(order) % count == fold)[clusters] for fold in range(count))

    def _fit(self, freedom: float) -> _Fit:
        tried = np.sort(np.argsort(-np.nan_to_num(chi2(self.features, self.labels)[0]), kind="stable")[:_MOST_FEATURES])
        options = {"solver": "liblinear", "intercept_scaling": 10, "tol": 1e-3, "max_iter": 1000, "random_state": 0}
        model = LogisticRegression(C=freedom, l1_ratio=1, **options).fit(self.features[:, tried], self.labels)
        weights = np.zeros(self.features.shape[1])
        weights[tried] = model.coef_[0]
        return _Fit(weights, float(model.intercept_[0]))

    def fit(self) -> _Fit:
        """Return the regression with the best penalty, and the probability from which to flag for the best F1."""
        tried = {freedom: np.zeros(len(self.labels)) for freedom in _FREEDOMS}
        for held in self.folds(_INNER_FOLDS):
            for freedom, found in tried.items():
                found[held] = self[~held]._fit(freedom).probabilities(self.features[held])
        freedom = min(tried, key=lambda own: log_loss(self.labels, tried[own]))
        precision, recall, _ = precision_recall_curve(self.labels, tried[freedom])
        # The F1 is highest if rows are flagged from half of that F1 on (Lipton et al. 2014), which is a steady cut.
        return replace(
            self._fit(freedom), cut=float(np.max(precision * recall / np.maximum(precision + recall, 1e-30)))
        )

    def held_out_flags(self) -> np.ndarray:
        flags = np.zeros(len(self.labels), bool)
        for held in self.folds(_FOLDS):
            flags[held] = (fit := self[~held].fit()).probabilities(self.features[held]) >= fit.cut
        return flags


def quality(labels: np.ndarray, flags: np.ndarray) -> dict[str, float]:
    hits, flagged, wanted = (int(np.count_nonzero(own)) for own in (labels & flags, flags, labels))
    return {
        "precision": hits / max(flagged, 1),
        "recall": hits / max(wanted, 1),
        "f1": 2 * hits / max(flagged + wanted, 1),
    }


def _phrase_features(texts: list[str]) -> tuple[csr_matrix, list[str]]:
    counts = Counter(phrase for text in texts for phrase in short_phrases(text))
    names = sorted(phrase for phrase, count in counts.items() if count >= _FEWEST_USES) or [""]
    return CountVectorizer(analyzer=short_phrases, vocabulary=names, dtype=np.float64).transform(texts), names


def fit_detector(
    coded: CodedTable, of_rows: np.ndarray, labels: np.ndarray, about: str, layers: list[int]
) -> tuple[Detector, dict[str, float]]:
    """Return a detector and its held-out quality. `of_rows` has the text of each row, and `labels` 1, 0 or NaN."""
    reader, used = coded.session.reader, np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(labels)))
    used = np.sort(used[:MOST_TEXTS])
    texts, of_rows = np.unique(of_rows[used], return_inverse=True)
    words = [coded.passages[at].words for at in texts]
    clusters = find_families(words)[0][of_rows] if words else of_rows
    counts = [len(np.unique(clusters[labels[used] == value])) for value in (1, 0)]
    if min(counts) < _FEWEST:
        raise FactorizeError(
            f"{counts[0]:,} distinct text(s) have {about}, and {counts[1]:,} are labelled otherwise. It takes "
            f"{_FEWEST} of each to fit and test a detector. Label more rows, or use {option('query')}."
        )
    thresholds = np.tile(reader.thresholds, len(layers))
    strengths = csr_matrix(hstack([coded.pooled(texts, layer, "max") for layer in layers]).multiply(1 / thresholds))
    by_factors, (has_phrase, phrases) = (
        _Rows(strengths.sqrt()[of_rows], labels[used] == 1, clusters),
        _phrase_features(words),
    )
    rows = replace(by_factors, features=hstack([by_factors.features, has_phrase[of_rows]], "csr"))
    if not (fit := rows.fit()).weights.any():
        raise FactorizeError(f"No factor and no phrase goes with {about}, so there is no detector.")
    weights, of_phrases = np.split(fit.weights, [len(thresholds)])
    # A detector has at least one factor, even if that weighs nothing.
    chosen = np.flatnonzero(weights) if weights.any() else np.zeros(1, int)
    factors = [
        UsedFactor(at % reader.factors, layers[at // reader.factors], float(thresholds[at]), float(weights[at]))
        for at in sorted(chosen.tolist(), key=lambda at: -weights[at])
    ]
    detector = Detector(
        dictionary=dictionary_hash(reader),
        unit=reader.folder.unit,
        about=about,
        factors=factors,
        phrases={phrases[at]: float(of_phrases[at]) for at in np.argsort(-of_phrases, kind="stable") if of_phrases[at]},
        bias=fit.bias,
        cut=fit.cut,
    )
    alone = quality(rows.labels, by_factors.held_out_flags())["f1"]
    return detector, quality(rows.labels, rows.held_out_flags()) | {"f1_factors": alone}
