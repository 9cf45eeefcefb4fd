"""From chosen factors to findings: when a factor counts as present, its effect, and the rows that show it.

Effects are estimated on the testing half, which took no part in any choice. The outcome is regressed on whether each
factor is present, with the controls. An effect's standard error is the larger of two. The cluster-robust error assumes
little, but collapses when the few units with a factor happen to agree, as they often do if a class is rare. The other
error takes each unit's variance from its controls, and so cannot collapse.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.linalg import orth
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.multitest import multipletests

from factorize.corpus.words import trim, word_around
from factorize.questions.relate.coded_table import CodedTable, Firings
from factorize.questions.relate.halves import FEWEST_CLUSTERS, MOST_UNITS, Halves, standardized
from factorize.questions.relate.outcome import Variable
from factorize.questions.relate.result import CLASSES, NUMBER, Example, Finding, Mark
from factorize.questions.relate.table import Table

LEVEL = 0.05
_LEAST_VARIANCE = 0.1  # the least variance of a unit, as a share of the mean variance
_AGREEING, _COUNTER = (0, 0.1, 0.5), (0, 0.5)  # examples' ranks, as shares; the strongest alone would flatter
_WORD_TEXTS, _NEAR, _WORDS = 200, 20, 5  # texts that are read; tokens on each side; words that are listed
_LEAST_WEIGHT = 0.05  # of a listed word, as a share of the first word's weight
_MARGIN = 120  # characters that are shown on each side of the strongest token
_MOST_NUMBERS = 30_000_000  # the most entries in the regression's matrix, which statsmodels copies several times
_THRESHOLDS = np.linspace(0, 0.99, 100)  # the thresholds to try, as quantiles of the non-zero activations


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
    cross = (np.bincount(clusters, scaled) ** 2 - np.bincount(clusters, scaled**2))[sizes > 1]
    pairs = (sizes * (sizes - 1))[sizes > 1]
    correlation = np.clip((cross / pairs).mean() / max(np.mean(scaled**2), 1e-300), 0, 1) if len(pairs) else 0.0
    weights = fit.pinv_wexog[:count] * spread  # a coefficient is this row times the outcome, in units of the spread
    together = np.array([np.square(np.bincount(clusters, row)).sum() for row in weights])
    return np.sqrt((1 - correlation) * np.square(weights).sum(axis=1) + correlation * together)


def _testable(present: np.ndarray, basis: np.ndarray, fewest: np.ndarray) -> np.ndarray:
    """Return the factors that vary enough, and are not determined by the controls and the earlier factors."""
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
        sizes[tested[own]] = fit.params[: len(tested)][own]
        errors[tested[own]] = np.maximum(robust, modelled)[own] + floor
    # An effect rests on the smaller side of its comparison, which sets the degrees of freedom.
    student = stats.t(np.clip(fewest - 1, 1, max(len(design) - design.shape[1], 1)))
    corrected = multipletests(2 * student.sf(np.abs(sizes) / errors), method="holm")[1]
    margins = student.isf(LEVEL / 2) * errors
    return [
        Effect(size, [size - margin, size + margin], p) if np.isfinite(margin) else None
        for size, margin, p in zip(sizes.tolist(), margins.tolist(), corrected.tolist(), strict=True)
    ]


def _choose_examples(activations: np.ndarray, present: np.ndarray, agrees: np.ndarray) -> list[int]:
    """Return some units in which a factor is present: first those that agree with the finding, and then others."""
    chosen: list[int] = []
    for mask, ranks in ((present & agrees, _AGREEING), (present & ~agrees, _COUNTER)):
        own = np.flatnonzero(mask)[np.argsort(-activations[mask], kind="stable")]
        places = {max(at, int(rank * len(own))) for at, rank in enumerate(ranks) if at < len(own)}
        chosen += own[sorted(places)].tolist()
    return chosen


def _top_words(texts: list[Firings], column: int) -> list[str]:
    """Return the words that best account for a factor's activations near each text's strongest token.

    A word's weight is its summed activation times its mean one, so "the" does not lead merely by being common.
    """
    sums, counts = defaultdict[str, float](float), Counter[str]()
    for text in texts:
        activations = text.codes[:, column]
        near = slice(max(0, (peak := int(activations.argmax())) - _NEAR), peak + _NEAR)
        tokens = text.tokens[near].tolist()
        for (window, start, end), activation in zip(tokens, activations[near].tolist(), strict=True):
            word = word_around(text.windows[window], start, end)[0].lower()
            sums[word] += activation
            counts[word] += 1
    weights = {word: total**2 / (counts[word] + 1) for word, total in sums.items() if total and word.strip()}
    leading = sorted(weights, key=weights.__getitem__, reverse=True)[:_WORDS]
    return [word for word in leading if weights[word] >= _LEAST_WEIGHT * weights[leading[0]]]


def _excerpt(text: Firings, column: int, threshold: float) -> tuple[str, list[Mark]]:
    """Return the text around a factor's strongest token, and the tokens there that reach the threshold."""
    activations = text.codes[:, column]
    number, start, end = text.tokens[activations.argmax()].tolist()
    window = text.windows[number]
    first, last = max(0, start - _MARGIN), min(len(window), end + _MARGIN)
    first = window.find(" ", first, start) + 1 or first if first else 0
    last = max(window.rfind(" ", end, last), end + _MARGIN // 2) if last < len(window) else last
    before = "…" * (first > 0 or number > 0)
    after = "…" * (last < len(window) or number < len(text.windows) - 1)
    marks: list[Mark] = []
    for token in np.flatnonzero((text.tokens[:, 0] == number) & (activations >= threshold)):
        start, end = trim(window, *text.tokens[token, 1:].tolist())
        shift, activation = len(before) - first, round(float(activations[token]), 3)
        if first <= start < end <= last:
            if marks and start + shift <= marks[-1].end:  # the pieces of a word, or the bytes of a character
                earlier = marks.pop()
                start, activation = earlier.start - shift, max(activation, earlier.activation)
            marks.append(Mark(start + shift, end + shift, activation))
    return before + window[first:last] + after, marks


def _choose_presence(halves: Halves, strongest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each factor the threshold, and the column of the outcome, at which its presence explains the most.

    `strongest` (units, factors) has the largest activation in each unit of the choosing half.
    """
    basis, outcome = halves.basis, standardized(halves.outcome)
    firsts = np.unique(halves.choosing.clusters, return_index=True)[1]
    residual, thresholds, columns = outcome - basis @ (basis.T @ outcome), [], []
    for activations in strongest.T:
        tried = np.unique(np.quantile(activations[activations > 0], _THRESHOLDS, method="lower"))
        present = (activations[:, None] >= tried).astype(float)
        variance = present.sum(axis=0) - np.square(basis.T @ present).sum(axis=0)
        gains = np.square(present.T @ residual) / np.maximum(variance, 1)[:, None]
        # Prefer thresholds that twice the least number of clusters reach, so that the testing half has enough too.
        by_cluster = np.sort(np.maximum.reduceat(activations, firsts))
        gains[tried > by_cluster[-2 * FEWEST_CLUSTERS :][0]] *= 1e-6
        best, column = np.unravel_index(gains.argmax(), gains.shape)
        thresholds.append(tried[best])
        columns.append(column)
    return np.array(thresholds, np.float32), np.array(columns, int)


def _shown_outcome(target: Variable, outcome: np.ndarray) -> str:
    if target.kind == NUMBER:
        return f"{outcome[0]:.6g}"
    shares = outcome if target.kind == CLASSES else np.array([1 - outcome[0], outcome[0]])
    name = target.classes[int(shares.argmax())]
    return name if shares.max() > 0.999 else f"{name} in {shares.max():.0%} of its rows"


def confirm_factors(
    halves: Halves, table: Table, coded: CodedTable, layer: int, factors: list[int]
) -> tuple[list[Finding], list[str]]:
    """Return a finding for each factor that could be tested, the clearest first; and notes for the reader."""
    target, notes = halves.target, []
    thresholds, asked = _choose_presence(halves, coded.pooled(halves.choosing.texts, layer, "max", factors).toarray())
    units = halves.testing[: max(MOST_UNITS, _MOST_NUMBERS // (halves.basis.shape[1] + len(factors)))]
    if len(units) < len(halves.testing):
        notes.append(f"To save memory, effects use {len(units):,} of the {len(halves.testing):,} testing rows.")
    strongest = coded.pooled(units.texts, layer, "max", factors).toarray()
    present, (columns, own_column) = strongest >= thresholds, np.unique(asked, return_inverse=True)
    outcomes = units.outcome[:, columns].toarray()
    effects = estimate_effects(present, outcomes, own_column, halves.controls_of(units), units.clusters)
    if untested := effects.count(None):
        notes.append(f"{untested} chosen factor(s) could not be tested: too few testing rows have them, or lack them.")

    tested = {at: effect for at, effect in enumerate(effects) if effect}
    is_high = outcomes > outcomes.mean(axis=0)
    agrees = {at: is_high[:, own_column[at]] == (effect.size > 0) for at, effect in tested.items()}
    shown = {at: _choose_examples(strongest[:, at], present[:, at], agrees[at]) for at in tested}
    read = {at: np.flatnonzero(present[:, at])[:_WORD_TEXTS].tolist() for at in tested}
    wanted = np.array([unit for own in (*shown.values(), *read.values()) for unit in own], int)
    firings = coded.firings(np.unique(units.texts[wanted]), layer, factors)

    def example(at: int, unit: int) -> Example:
        text, marks = _excerpt(firings[units.texts[unit]], at, thresholds[at])
        outcome = _shown_outcome(target, units.outcome[unit].toarray()[0])
        return Example(text, marks, outcome, not agrees[at][unit], table.source(units.texts[unit]))

    findings = []
    for at, effect in tested.items():
        own, outcome = present[:, at], outcomes[:, own_column[at]]
        name = None if target.kind == NUMBER else target.classes[asked[at] if target.kind == CLASSES else 1]
        finding = Finding(
            factors[at],
            layer,
            name,
            effect.size,
            effect.interval,
            effect.p,
            threshold=float(thresholds[at]),
            share=float(own.mean()),
            mean_with=float(outcome[own].mean()),
            mean_without=float(outcome[~own].mean()),
            words=_top_words([firings[units.texts[unit]] for unit in read[at]], at),
            examples=[example(at, unit) for unit in shown[at]],
        )
        findings.append(finding)
    return sorted(findings, key=lambda finding: (finding.p, -abs(finding.effect) / np.ptp(finding.interval))), notes
