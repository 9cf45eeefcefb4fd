"""From chosen factors to findings: when a factor counts as present, its effect, and the rows that show it."""

from collections import Counter, defaultdict

import numpy as np

from factorize.corpus.words import trim, word_around
from factorize.questions.relate.coded_table import CodedTable, Firings
from factorize.questions.relate.effects import estimate_effects
from factorize.questions.relate.halves import FEWEST_CLUSTERS, MOST_UNITS, Halves, standardized
from factorize.questions.relate.result import CLASSES, NUMBER, Example, Finding, Mark, number_text
from factorize.questions.relate.table import Table
from factorize.questions.relate.variables import Variable

_AGREEING, _COUNTER = (0, 0.1, 0.5), (0, 0.5)  # examples' ranks, as shares; the strongest alone would flatter
_WORD_TEXTS, _NEAR, _WORDS = 200, 20, 5  # texts that are read; tokens on each side; words that are listed
_LEAST_WEIGHT = 0.05  # of a listed word, as a share of the first word's weight
_MARGIN = 120  # characters that are shown on each side of the strongest token
_MOST_NUMBERS = 30_000_000  # the most entries in the regression's matrix, which is copied several times
_THRESHOLDS = np.linspace(0, 0.99, 100)  # the thresholds to try, as quantiles of the non-zero activations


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
    residual, thresholds, columns = basis.residual(outcome), [], []
    for activations in strongest.T:
        tried = np.unique(np.quantile(activations[activations > 0], _THRESHOLDS, method="lower"))
        present = (activations[:, None] >= tried).astype(float)
        variance = present.sum(axis=0) - basis.explained(present.T)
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
        return number_text(outcome[0], target.unit)
    shares = outcome if target.kind == CLASSES else np.array([1 - outcome[0], outcome[0]])
    name = target.classes[int(shares.argmax())]
    return name if shares.max() > 0.999 else f"{name} in {shares.max():.0%} of its rows"


def confirm_factors(
    halves: Halves, table: Table, coded: CodedTable, layer: int, factors: list[int]
) -> tuple[list[Finding], list[str]]:
    """Return a finding for each factor that could be tested, the clearest first; and notes for the reader."""
    target, notes = halves.target, []
    thresholds, asked = _choose_presence(halves, coded.pooled(halves.choosing.texts, layer, "max", factors).toarray())
    units = halves.testing.sample(max(MOST_UNITS, _MOST_NUMBERS // (halves.basis.dense.shape[1] + len(factors))))
    if len(units) < len(halves.testing):
        notes.append(f"To save memory, effects use {len(units):,} of the {len(halves.testing):,} testing rows.")
    strongest = coded.pooled(units.texts, layer, "max", factors).toarray()
    present, (columns, own_column) = strongest >= thresholds, np.unique(asked, return_inverse=True)
    outcomes = units.outcome[:, columns].toarray()
    effects = estimate_effects(
        present, outcomes, own_column, halves.basis_of(units), units.clusters, target.kind != NUMBER
    )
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
