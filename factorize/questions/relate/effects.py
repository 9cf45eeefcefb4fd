"""The effects of some factors' presence on an outcome, with their intervals and p-values.

Effects are estimated on the testing half, which took no part in any choice. The outcome is regressed on whether each
factor is present, with the controls. An effect's standard error is the larger of two. The cluster-robust error assumes
little, but collapses when the few units with a factor happen to agree, as they often do if a class is rare. The other
error takes each unit's variance from its controls, and so cannot collapse.

If the outcome has a long tail, most samples miss its largest values, and show too low a mean and too small an error at
once. So the interval reaches further on that side.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from factorize.questions.relate.basis import Basis
from factorize.questions.relate.halves import FEWEST_CLUSTERS
from factorize.questions.relate.result import Effect

LEVEL = 0.05
_LEAST_VARIANCE = 0.1  # the least variance of a unit, as a share of the mean variance
_MOST_LEVERAGE = 0.5
_SKEWED = 1  # the skewness from which an outcome has a long tail. An exponential distribution has 2.
_MOST_STRETCH = 3  # in natural logarithms


def holm(p_values: ArrayLike) -> np.ndarray:
    """Return p-values with Holm's correction for their number."""
    given = np.asarray(p_values, float)
    order, corrected = np.argsort(given), np.empty(len(given))
    corrected[order] = np.maximum.accumulate(given[order] * np.arange(len(given), 0, -1))
    return np.minimum(corrected, 1)


def _by_cluster(rows: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(clusters, row) for row in rows])


def _robust_errors(weights: np.ndarray, residual: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return cluster-robust errors. A cluster pulls the fit towards itself, so its part is enlarged by its leverage."""
    squares = _by_cluster(weights**2, clusters)
    leverages = np.minimum(squares / squares.sum(axis=1, keepdims=True), _MOST_LEVERAGE)
    return np.sqrt((_by_cluster(weights * residual, clusters) ** 2 / (1 - leverages)).sum(axis=1))


def _modelled_errors(weights: np.ndarray, residual: np.ndarray, basis: Basis, clusters: np.ndarray) -> np.ndarray:
    """Return the standard errors if any two residuals of a cluster have the same correlation."""
    mean = np.mean(residual**2)
    spread = np.sqrt(np.maximum(mean + basis.dense @ (basis.dense.T @ (residual**2 - mean)), _LEAST_VARIANCE * mean))
    scaled, sizes = residual / np.maximum(spread, 1e-300), np.bincount(clusters)
    # Each cluster counts once, so that a few large ones do not decide it.
    cross = (np.bincount(clusters, scaled) ** 2 - np.bincount(clusters, scaled**2))[sizes > 1]
    pairs = (sizes * (sizes - 1))[sizes > 1]
    correlation = np.clip((cross / pairs).mean() / max(np.mean(scaled**2), 1e-300), 0, 1) if len(pairs) else 0.0
    apart, together = (
        np.square(own).sum(axis=1) for own in (weights * spread, _by_cluster(weights * spread, clusters))
    )
    return np.sqrt((1 - correlation) * apart + correlation * together)


def _tail_margins(
    weights: np.ndarray,
    present: np.ndarray,
    outcome: np.ndarray,
    residual: np.ndarray,
    margins: np.ndarray,
    scores: np.ndarray,
) -> np.ndarray:
    """Return how far each interval reaches below and above its effect (2, factors). `scores` are the t quantiles.

    In a long tail the spread grows with the mean. So the units on the rarer side of a factor get the relative spread
    of all units, and the margin of their mean is taken on the scale of logarithms.
    """
    both = np.stack([margins, margins])
    if not np.ptp(residual) or abs(skewness := stats.skew(residual)) < _SKEWED:
        return both
    heights = outcome - outcome.min() if skewness > 0 else outcome.max() - outcome
    for at, own in enumerate(present.T):
        is_rare = own.mean() <= 0.5
        mean = heights[own == is_rare].mean()
        relative = scores[at] * np.linalg.norm(weights[at]) * residual.std() / heights.mean()
        stretched = mean * np.expm1(min(max(relative, margins[at] / max(mean, heights.mean())), _MOST_STRETCH))
        side = int(is_rare == (skewness > 0))
        both[side, at] = max(margins[at], stretched)
    return both


def _testable(present: np.ndarray, basis: Basis, fewest: np.ndarray) -> np.ndarray:
    """Return the factors that vary enough, and are not determined by the controls and the earlier factors."""
    kept = []
    for factor in np.flatnonzero(fewest >= FEWEST_CLUSTERS):
        rest = basis.residual(present[:, factor])
        if rest @ rest > 1 and basis.size + 1 + FEWEST_CLUSTERS < len(present):
            kept.append(factor)
            basis = basis.with_column(rest)
    return np.array(kept, int)


def estimate_effects(
    present: np.ndarray,
    outcomes: np.ndarray,
    asked: np.ndarray,
    basis: Basis,
    clusters: np.ndarray,
    are_shares: bool,
    left_out: np.ndarray | None = None,
    signs: np.ndarray | None = None,
) -> list[Effect | None]:
    """Estimate each factor's effect, or give None where it cannot be tested.

    `present` is a mask (units, factors). `asked` (factors,) has the column of `outcomes` that each is tested for.
    The factors in the mask `left_out` are neither tested nor held fixed, but still count in the correction.
    `signs` (factors,) has the direction that the choosing half foretold, or 0. With one, only that direction is tested.
    """
    clusters = np.unique(clusters, return_inverse=True)[1]
    fewest = np.array([min(len(np.unique(clusters[own])), len(np.unique(clusters[~own]))) for own in present.T])
    tested = _testable(present.astype(float), basis, fewest if left_out is None else fewest * ~left_out)
    design, freedom = basis.residual(present[:, tested].astype(float)), len(present) - basis.size - len(tested)
    all_weights = np.linalg.pinv(design)  # an effect is its row of these, times the outcome
    # An effect rests on the smaller side of its comparison, which sets the degrees of freedom.
    student = stats.t(np.clip(fewest - 1, 1, max(freedom, 1)))
    scores, sizes, margins = student.isf(LEVEL / 2), np.zeros(len(asked)), np.full((2, len(asked)), np.inf)
    for column in np.unique(asked[tested]):
        outcome, is_own = outcomes[:, column], asked[tested] == column
        own, weights, coefficients = tested[is_own], all_weights[is_own], all_weights @ outcome
        residual = (basis.residual(outcome) - design @ coefficients) * np.sqrt(len(outcome) / freedom)
        errors = np.maximum(
            _robust_errors(weights, residual, clusters), _modelled_errors(weights, residual, basis, clusters)
        )
        errors += 1e-9 * max(
            np.abs(outcome).max(), 1e-100
        )  # Where a fit is exact, rounding must not pass for an effect.
        sizes[own], margins[:, own] = coefficients[is_own], scores[own] * errors
        if not are_shares:
            margins[:, own] = _tail_margins(weights, present[:, own], outcome, residual, margins[0, own], scores[own])
    towards_zero = np.where(sizes > 0, *margins)
    signs, distances = np.zeros(len(asked)) if signs is None else signs, scores * sizes / towards_zero
    two_sided = 2 * student.sf(np.abs(distances))
    corrected = holm(np.where(signs, student.sf(signs * distances), two_sided))
    corrected = np.maximum(corrected, two_sided)  # so that the interval of a finding never holds zero
    most = 1 if are_shares else np.inf
    figures = np.clip([sizes, sizes - margins[0], sizes + margins[1]], -most, most).T.tolist()
    return [
        Effect(size, interval, p) if at in tested else None
        for at, ((size, *interval), p) in enumerate(zip(figures, corrected.tolist(), strict=True))
    ]
