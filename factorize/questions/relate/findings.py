"""From chosen factors to findings: when a factor counts as present, its effect, and rows that show it."""

import numpy as np

from factorize.questions.relate import examples
from factorize.questions.relate.coded_table import CodedTable
from factorize.questions.relate.effects import estimate_effects
from factorize.questions.relate.halves import MOST_UNITS, Halves, standardized
from factorize.questions.relate.result import CLASSES, NUMBER, Example, Finding
from factorize.questions.relate.selection import FEWEST_CLUSTERS
from factorize.questions.relate.table import Table
from factorize.questions.relate.variables import Variable

_MOST_NUMBERS = 30_000_000  # in the regression's matrix, of which statsmodels makes several copies
_THRESHOLDS = np.linspace(0, 0.99, 100)  # as quantiles of the activations other than zero


def choose_presence(halves: Halves, strongest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each factor the threshold, and the column of the outcome, at which its presence explains the most.

    `strongest` (units, factors) has the largest activation in each unit that chooses.
    """
    basis, outcome, firsts = (
        halves.basis,
        standardized(halves.outcome),
        np.unique(halves.choosing.clusters, return_index=True)[1],
    )
    residual, thresholds, columns = outcome - basis @ (basis.T @ outcome), [], []
    for activations in strongest.T:
        tried = np.unique(np.quantile(activations[activations > 0], _THRESHOLDS, method="lower"))
        present = (activations[:, None] >= tried).astype(float)
        variance = present.sum(axis=0) - np.square(basis.T @ present).sum(axis=0)
        gains = np.square(present.T @ residual) / np.maximum(variance, 1)[:, None]
        # With twice the least count here, the other part is likely to have enough for a test.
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
    thresholds, asked = choose_presence(halves, coded.pooled(halves.choosing.texts, layer, "max", factors).toarray())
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
    shown = {at: examples.choose_examples(strongest[:, at], present[:, at], agrees[at]) for at in tested}
    read = {at: examples.units_for_words(present[:, at]) for at in tested}
    wanted = np.array([unit for own in (*shown.values(), *read.values()) for unit in own], int)
    firings = coded.firings(np.unique(units.texts[wanted]), layer, factors)

    def example(at: int, unit: int) -> Example:
        text, marks = examples.excerpt(firings[units.texts[unit]], at, thresholds[at])
        outcome = _shown_outcome(target, units.outcome[unit].toarray()[0])
        return Example(text, marks, outcome, not agrees[at][unit], table.source(units.texts[unit]))

    findings = []
    for at, effect in tested.items():
        own, outcome = present[:, at], outcomes[:, own_column[at]]
        findings.append(
            Finding(
                factors[at],
                layer,
                None if target.kind == NUMBER else target.classes[asked[at] if target.kind == CLASSES else 1],
                effect.size,
                effect.interval,
                effect.p,
                threshold=float(thresholds[at]),
                share=float(own.mean()),
                mean_with=float(outcome[own].mean()),
                mean_without=float(outcome[~own].mean()),
                words=examples.telling_words([firings[units.texts[unit]] for unit in read[at]], at),
                examples=[example(at, unit) for unit in shown[at]],
            )
        )
    return sorted(findings, key=lambda finding: (finding.p, -abs(finding.effect) / np.ptp(finding.interval))), notes
