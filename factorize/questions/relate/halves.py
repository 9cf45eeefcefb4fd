"""Choosing a few columns that explain the outcome on one half of a table, and scoring them on the other half.

The columns are chosen by forward selection: each step takes the column that lowers the squared error of a regression
the most, given the controls and the columns before it. It works on a sparse matrix, which scikit-learn's selectors
would make dense.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.sparse import csr_matrix
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, SplineTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from factorize.questions.relate.basis import MOST_DENSE_CLASSES, Basis
from factorize.questions.relate.units import Split, Units
from factorize.tables.kinds import CLASSES, NUMBER, YES_NO
from factorize.tables.variables import Variable

_UNITS_PER_KNOT, _MOST_KNOTS = 100, 6
_UNITS_PER_LEAF, _MOST_LEAVES = 50, 16
FEWEST_CLUSTERS = 5  # a column must be non-zero in this many clusters
_LEAST_NEW = 0.5  # the share of a column's variance that the earlier columns must leave unexplained
METRICS = {YES_NO: "auc", CLASSES: "macro_auc", NUMBER: "r2"}
_PENALTIES = np.logspace(-1, 6, 15)
_FOLDS = 10
_LEAST_LEAD = 0.01  # the least difference in score that counts as useful
MOST_UNITS = 20_000  # the most units that choose, or are scored; more would hardly change a choice or a score


class Controls:
    """Turns what is held fixed, a text's length and the user's control columns, into columns of a regression.

    A number gets a straight line and a spline, and each class gets a column. A small tree adds any step or interaction
    that those would miss, such as an outcome that changes at exactly 100 characters. It is fitted to `numbers` (units,
    numbers), `classes` (units, columns) and the `outcome` of the choosing half.
    """

    def __init__(self, numbers: np.ndarray, classes: np.ndarray, outcome: np.ndarray) -> None:
        units = len(numbers)
        self._scaler = StandardScaler().fit(numbers)
        self._quantiles = QuantileTransformer(n_quantiles=min(units, 200), subsample=None).fit(numbers)
        knots = min(units // _UNITS_PER_KNOT, _MOST_KNOTS)
        self._spline = SplineTransformer(knots).fit(self._quantiles.transform(numbers)) if knots >= 2 else None
        leaves = int(np.clip(units // _UNITS_PER_LEAF, 2, _MOST_LEAVES))
        self._tree = DecisionTreeRegressor(max_leaf_nodes=leaves, min_samples_leaf=5, random_state=0)
        self._tree.fit(self._tree_input(numbers, classes), outcome)

    def _tree_input(self, numbers: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return np.column_stack([self._scaler.transform(numbers), classes])

    def design(self, numbers: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return the columns (units, columns) for some units. They include a constant, and may repeat each other."""
        named = np.column_stack([classes, self._tree.apply(self._tree_input(numbers, classes))])
        curves = [self._spline.transform(self._quantiles.transform(numbers))] if self._spline else []
        indicators = OneHotEncoder().fit_transform(named).toarray()
        return np.column_stack([self._scaler.transform(numbers), *curves, indicators])


@dataclass(frozen=True)
class Selection:
    columns: list[int]  # in the order in which they were taken
    explained: float  # the share of the outcome's variance that they explain beyond the controls


def select(
    features: csr_matrix,
    outcome: np.ndarray,
    basis: Basis,
    clusters: np.ndarray,
    count: int,
    worth: np.ndarray | None = None,
) -> Selection:
    """Choose up to `count` of the columns of `features` (units, columns), for an `outcome` (units, outcomes).

    `basis` spans the controls. What a column explains is multiplied by its `worth` (columns,), if that is given.
    """
    members = csr_matrix((np.ones(len(clusters), np.float32), (clusters, np.arange(len(clusters)))))
    allowed = np.flatnonzero((members @ features).getnnz(axis=0) >= FEWEST_CLUSTERS)
    columns = features[:, allowed].T.tocsr().astype(np.float64)
    total = np.square(outcome - outcome.mean(axis=0)).sum()
    residual = basis.residual(outcome)
    dots, whole = columns @ residual, columns.power(2).sum(axis=1).A1
    variance = whole - basis.explained(columns)  # of each column, after the controls are removed
    least, chosen, explained = np.maximum(_LEAST_NEW * variance, 1e-6 * whole), list[int](), 0.0
    while len(chosen) < count and (is_candidate := variance > least).any():
        gains = np.where(is_candidate, np.square(dots).sum(axis=1) / np.where(is_candidate, variance, 1), 0)
        if gains[best := int((gains if worth is None else gains * worth[allowed]).argmax())] <= 1e-9 * total:
            break
        basis = basis.with_column(basis.residual(columns[best].toarray()[0]))
        overlaps = columns @ (column := basis.dense[:, -1])
        dots -= np.outer(overlaps, column @ residual)
        variance -= overlaps**2
        explained += gains[best] / total
        chosen.append(int(allowed[best]))
    return Selection(chosen, explained)


def score(predicted: np.ndarray, outcome: np.ndarray, kind: str) -> float:
    """Return R², or the mean over the classes of the AUC of one against the rest. It is NaN where nothing varies.

    The AUC comes from ranks, as in the Mann-Whitney test, because a unit's outcome may be a share of a class.
    """
    if kind == NUMBER:
        return float(r2_score(outcome, predicted)) if len(outcome) > 1 and np.ptp(outcome) else np.nan
    members = outcome.sum(axis=0)
    pairs = members * (len(outcome) - members)
    wins = (stats.rankdata(predicted, axis=0) * outcome).sum(axis=0) - members * (members + 1) / 2
    return float(np.mean(wins[pairs > 0] / pairs[pairs > 0])) if (pairs > 0).any() else np.nan


def is_clearly_better(
    ours: np.ndarray, theirs: np.ndarray, outcome: np.ndarray, clusters: np.ndarray, kind: str
) -> bool:
    """Say whether one prediction beats another by a useful margin, and by a paired test over folds of clusters."""
    folds = np.unique(clusters, return_inverse=True)[1] % _FOLDS
    masks = [folds == fold for fold in np.unique(folds)]
    leads = np.array([score(ours[own], outcome[own], kind) - score(theirs[own], outcome[own], kind) for own in masks])
    leads = leads[~np.isnan(leads)]
    if len(leads) < 2 or score(ours, outcome, kind) < score(theirs, outcome, kind) + _LEAST_LEAD:
        return False
    return bool(leads.mean() > stats.t.isf(0.025, len(leads) - 1) * stats.sem(leads))


def standardized(outcome: np.ndarray) -> np.ndarray:
    """Scale each column to a variance of one, so that a rare class weighs as much as a common one."""
    return outcome / np.where((spread := outcome.std(axis=0)) > 0, spread, 1)


class Halves:
    """The choosing and the testing half of a table. `lengths` (texts, measures) has each text's lengths."""

    def __init__(self, target: Variable, split: Split, lengths: np.ndarray) -> None:
        self.target, self._lengths = target, lengths
        self._is_number = np.array([control.kind == NUMBER for control in split.controls], bool)
        self._is_large = np.array([len(control.classes) > MOST_DENSE_CLASSES for control in split.controls], bool)
        self.choosing, self.testing, self.scored = (
            split.choosing.sample(MOST_UNITS),
            split.testing,
            split.testing.sample(MOST_UNITS),
        )
        self.outcome, self.scored_outcome = self.choosing.outcome.toarray(), self.scored.outcome.toarray()
        self._controls = Controls(*self._control_values(self.choosing), standardized(self.outcome))

    def _control_values(self, units: Units) -> tuple[np.ndarray, np.ndarray]:
        numbers = np.column_stack([self._lengths[units.texts], units.controls[:, self._is_number]])
        return numbers, units.controls[:, ~self._is_number & ~self._is_large]

    def _design(self, *parts: Units) -> np.ndarray:
        """Return the controls' dense columns for the units of some parts, one part below the other."""
        return self._controls.design(*map(np.concatenate, zip(*map(self._control_values, parts), strict=True)))

    def basis_of(self, units: Units) -> Basis:
        return Basis.of(self._design(units), next(iter(units.controls.T[self._is_large]), None))

    @cached_property
    def basis(self) -> Basis:
        """The basis of the controls of the choosing half."""
        return self.basis_of(self.choosing)

    def predict_by_controls(self) -> np.ndarray:
        """Predict the scored units from the controls alone. A control of many classes adds each one's shrunken mean."""
        design, count = self._design(self.choosing, self.scored), len(self.choosing)
        fitted, predicted = np.split(self.predict(design[:count], design), [count])
        for known, asked in zip(
            *(own.controls.T[self._is_large].astype(int) for own in (self.choosing, self.scored)), strict=True
        ):
            members = csr_matrix(
                (np.ones(count), (known, np.arange(count))), (max(known.max(), asked.max()) + 1, count)
            )
            predicted += (members @ (self.outcome - fitted) / (members.getnnz(axis=1)[:, None] + 1))[asked]
        return predicted

    def select(
        self, features: csr_matrix, count: int, outcome: np.ndarray | None = None, worth: np.ndarray | None = None
    ) -> Selection:
        """Choose columns of `features`, which has a row for each unit of the choosing half."""
        outcome = standardized(self.outcome if outcome is None else outcome)
        return select(features, outcome, self.basis, self.choosing.clusters, count, worth)

    def predict(self, choosing: np.ndarray, scored: np.ndarray, outcome: np.ndarray | None = None) -> np.ndarray:
        """Fit a ridge regression to the choosing half's columns, and predict the scored units (units, outcomes)."""
        outcome = self.outcome if outcome is None else outcome
        if not choosing.shape[1]:
            return np.tile(outcome.mean(axis=0), (len(scored), 1))
        model = make_pipeline(StandardScaler(), RidgeCV(_PENALTIES)).fit(choosing.astype(np.float64), outcome)
        return model.predict(scored.astype(np.float64)).reshape(len(scored), -1)

    def score(self, predicted: np.ndarray) -> float:
        return score(predicted, self.scored_outcome, self.target.kind)
