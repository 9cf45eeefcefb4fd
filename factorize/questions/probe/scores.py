"""Precision, recall and F1 of yes-or-no answers, with 95% intervals.

The intervals are from a Bayesian bootstrap over groups of examples, since the examples of one text are not independent.
Each kind of outcome also gets Jeffreys' half count, so that ten right answers out of ten do not claim certainty.
"""

import numpy as np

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
