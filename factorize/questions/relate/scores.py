"""How well some columns predict the outcome: fitted on the part that chooses, and scored on the other."""

import numpy as np
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from factorize.questions.relate.result import CLASSES, NUMBER, YES_NO

METRICS = {YES_NO: "auc", CLASSES: "macro_auc", NUMBER: "r2"}
_PENALTIES = np.logspace(-1, 6, 15)
_FOLDS = 10
_LEAST_LEAD = 0.01


def predict(fitting: np.ndarray, outcome: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Return a ridge regression's predictions (units, outcomes) for the rows of `scored`."""
    if not fitting.shape[1]:
        return np.tile(outcome.mean(axis=0), (len(scored), 1))
    model = make_pipeline(StandardScaler(), RidgeCV(_PENALTIES)).fit(fitting.astype(np.float64), outcome)
    return model.predict(scored.astype(np.float64)).reshape(len(scored), -1)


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
    if (
        len(leads := leads[~np.isnan(leads)]) < 2
        or score(ours, outcome, kind) < score(theirs, outcome, kind) + _LEAST_LEAD
    ):
        return False
    return bool(leads.mean() > stats.t.isf(0.025, len(leads) - 1) * stats.sem(leads))
