"""Effects, intervals and p-values, on the part of the units that took no part in any choice.

The outcome is regressed on whether each factor is present, with the controls. An effect's standard error is the larger
of two. The cluster-robust one assumes little, but collapses when the few units with a factor happen to agree, as they
often do if a class is rare. The other takes each unit's variance from its controls, and so cannot collapse.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.linalg import orth
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.multitest import multipletests

from factorize.questions.relate.selection import FEWEST_CLUSTERS

LEVEL = 0.05
_LEAST_VARIANCE = 0.1  # of a unit, as a share of the mean one


@dataclass(frozen=True)
class Effect:
    size: float
    interval: list[float]
    p: float  # corrected for all the factors that were chosen


def _modelled_errors(fit: OLS, residual: np.ndarray, basis: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    """Return the first coefficients' standard errors, if any two residuals of a cluster have the same correlation."""
    squares = residual**2 * len(residual) / fit.df_resid
    spread = np.sqrt(np.maximum(basis @ (basis.T @ squares), _LEAST_VARIANCE * squares.mean()))
    scaled, sizes = residual / np.maximum(spread, 1e-300), np.bincount(clusters)
    # Each cluster counts once, so that a few large ones do not decide it.
    products = (np.bincount(clusters, scaled) ** 2 - np.bincount(clusters, scaled**2))[sizes > 1]
    pairs = (sizes * (sizes - 1))[sizes > 1]
    correlation = np.clip((products / pairs).mean() / max(np.mean(scaled**2), 1e-300), 0, 1) if len(pairs) else 0.0
    weights = fit.pinv_wexog[:count] * spread  # a coefficient is this row times the outcome, in units of the spread
    together = np.array([np.square(np.bincount(clusters, row)).sum() for row in weights])
    return np.sqrt((1 - correlation) * np.square(weights).sum(axis=1) + correlation * together)


def _testable(present: np.ndarray, basis: np.ndarray, fewest: np.ndarray) -> np.ndarray:
    """Return the numbers of the factors that vary enough, and that the controls and the earlier ones do not fix."""
    kept = []
    for factor in np.flatnonzero(fewest >= FEWEST_CLUSTERS):
        rest = present[:, factor] - basis @ (basis.T @ present[:, factor])
        if rest @ rest > 1 and basis.shape[1] + 1 + FEWEST_CLUSTERS < len(present):
            kept.append(factor)
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return np.array(kept, int)


def estimate_effects(
    present: np.ndarray, outcomes: np.ndarray, asked: np.ndarray, controls: np.ndarray, clusters: np.ndarray
) -> list[Effect | None]:
    """Estimate each factor's effect, or give None where it cannot be tested.

    `present` is a mask (units, factors). `asked` (factors,) has the column of `outcomes` that each is tested for.
    """
    clusters, basis = np.unique(clusters, return_inverse=True)[1], orth(controls, 1e-8)
    fewest = np.array([min(len(np.unique(clusters[own])), len(np.unique(clusters[~own]))) for own in present.T])
    tested = _testable(present.astype(float), basis, fewest)
    design = np.column_stack([present[:, tested], basis])
    sizes, errors = np.zeros(len(asked)), np.full(len(asked), np.inf)
    for column in np.unique(asked[tested]):
        model, own = OLS(outcome := outcomes[:, column], design), asked[tested] == column
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": clusters})
        modelled = _modelled_errors(model, fit.resid, basis, clusters, len(tested))
        # Where a fit is exact, rounding must not pass for an effect.
        floor = 1e-9 * max(np.abs(outcome).max(), 1e-100)
        robust = np.sqrt(np.abs(np.diag(fit.cov_params())))[: len(tested)]
        sizes[tested[own]], errors[tested[own]] = (
            fit.params[: len(tested)][own],
            np.maximum(robust, modelled)[own] + floor,
        )
    # An effect rests on the smaller side of its comparison, which sets the degrees of freedom.
    student = stats.t(np.clip(fewest - 1, 1, max(len(design) - design.shape[1], 1)))
    corrected = multipletests(2 * student.sf(np.abs(sizes) / errors), method="holm")[1]
    margins = student.isf(LEVEL / 2) * errors
    return [
        Effect(size, [size - margin, size + margin], p) if np.isfinite(margin) else None
        for size, margin, p in zip(sizes.tolist(), margins.tolist(), corrected.tolist(), strict=True)
    ]
