"""Precision, recall and F1 of yes-or-no answers with 95% intervals, and an exact search for the best threshold.

The intervals are from a Bayesian bootstrap over groups of examples, since the examples of one text are not independent.
Each kind of outcome also gets Jeffreys' half count, so that ten right answers out of ten do not claim certainty.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from factorize.display import Displayed

_DRAWS = 1000
_MOST_GROUPS = 2000  # more groups than this are pooled, which keeps them independent


class Score(Displayed):
    precision: float  # 0 where no answer is yes
    recall: float
    f1: float
    accuracy: float
    precision_interval: list[float]
    recall_interval: list[float]
    f1_interval: list[float]


def _rates(counts: np.ndarray) -> np.ndarray:
    hits, false_alarms, misses = counts.T
    wholes = np.stack([hits + false_alarms, hits + misses, hits + (false_alarms + misses) / 2])
    return hits / np.maximum(wholes, 1e-30)


class Scorer:
    def __init__(self, groups: np.ndarray) -> None:
        self._groups, random = np.unique(groups, return_inverse=True)[1] % _MOST_GROUPS, np.random.default_rng(0)
        self._weights = random.exponential(size=(_DRAWS, self._groups.max() + 1))
        self._prior = random.gamma(0.5, size=(_DRAWS, 3))

    def __call__(self, answers: np.ndarray, truth: np.ndarray) -> Score:
        outcomes = (answers & truth, answers & ~truth, ~answers & truth)
        counts = np.stack([np.bincount(self._groups, outcome) for outcome in outcomes], axis=1)
        rates = _rates(counts.sum(axis=0))
        low, high = np.quantile(_rates(self._weights @ counts + self._prior), [0.025, 0.975], axis=1)
        intervals = np.stack([np.minimum(low, rates), np.maximum(high, rates)], axis=1)
        return Score(*rates.tolist(), float(np.mean(answers == truth)), *intervals.tolist())  # type: ignore[call-arg]


@dataclass(frozen=True)
class Threshold:
    """A classifier that answers yes where `sign * column > sign * threshold`."""

    column: int
    sign: int
    threshold: float
    f1: float
    margin: float  # the gap in which the threshold lies, as a share of the column's range

    def answers(self, values: np.ndarray | csr_matrix) -> np.ndarray:
        column = values[:, self.column] if isinstance(values, np.ndarray) else values[:, [self.column]].toarray()[:, 0]
        return self.sign * column.astype(float) > self.sign * self.threshold


# A column's number and sign; the rows that may get a yes, largest first; and their signed values, then the next value.
_Column = tuple[int, int, np.ndarray, np.ndarray]


def _best(columns: Iterable[_Column], truth: np.ndarray) -> list[Threshold | None]:
    """Return each label's best threshold. If several have the same F1, the one with the widest margin wins."""
    positives = truth.sum(axis=1, keepdims=True)
    found: list[Threshold | None] = [None] * len(truth)
    for number, sign, rows, values in columns:
        gaps = -np.diff(values)
        scores = 2 * truth[:, rows].cumsum(axis=1) / (positives + np.arange(1, len(rows) + 1)) * (gaps > 0)
        for label, at in enumerate(scores.argmax(axis=1).tolist()):
            if (f1 := float(scores[label, at])) > 0:
                margin, old = float(gaps[at] / (values[0] - values[-1])), found[label]
                if old is None or (f1, margin) > (old.f1, old.margin):
                    found[label] = Threshold(number, sign, sign * float(values[at] - gaps[at] / 2), f1, margin)
    return found


def best_factors(codes: csr_matrix, truth: np.ndarray) -> list[Threshold | None]:
    """Return the best factor for each label of `truth` (labels, rows), or None if none fires on the label's rows."""

    def columns() -> Iterator[_Column]:
        by_factor = codes.tocsc()
        for factor in np.flatnonzero(np.diff(by_factor.indptr)).tolist():
            entries = slice(*by_factor.indptr[factor : factor + 2])
            order = np.argsort(-by_factor.data[entries])
            yield factor, 1, by_factor.indices[entries][order], np.append(by_factor.data[entries][order], 0.0)

    return _best(columns(), truth)


def best_dimensions(states: np.ndarray, truth: np.ndarray) -> list[Threshold | None]:
    """Return the best dimension for each label. A dimension may answer yes by being high or by being low."""

    def columns() -> Iterator[_Column]:
        for dimension, values in enumerate(states.T):
            order = np.argsort(values)
            for sign, rows in ((1, order[::-1]), (-1, order)):
                yield dimension, sign, rows[:-1], sign * values[rows].astype(float)

    return _best(columns(), truth)
