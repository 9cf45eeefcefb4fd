"""From chosen factors to findings: each one's effect in the testing half, and the rows that show it."""

from collections import Counter, defaultdict

import numpy as np

from factorize.corpus.terms import telling_words
from factorize.corpus.words import trim, word_around
from factorize.questions.relate.effects import estimate_effects
from factorize.questions.relate.groups import Group
from factorize.questions.relate.halves import MOST_UNITS, Halves
from factorize.questions.relate.result import Effect, Example, Finding, Mark
from factorize.tables.coded_table import CodedTable, Firings
from factorize.tables.kinds import CLASSES, NUMBER, number_text
from factorize.tables.table import Table
from factorize.tables.variables import Variable

_AGREEING, _COUNTER = (0, 0.1, 0.5), (0, 0.5)  # examples' ranks, as shares; the strongest alone would flatter
_WORD_TEXTS, _NEAR, _WORDS = 200, 20, 5  # texts that are read; tokens on each side; words that are listed
_LEAST_WEIGHT = 0.05  # of a listed word, as a share of the first word's weight
_MARGIN = 120  # characters that are shown on each side of the strongest token
_MOST_NUMBERS = 30_000_000  # the most entries in the regression's matrix, which is copied several times
_LONGEST_UNIT = 300  # characters of a sentence or a passage that are shown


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


def _shown_outcome(target: Variable, outcome: np.ndarray) -> str:
    if target.kind == NUMBER:
        return number_text(outcome[0], target.unit)
    shares = outcome if target.kind == CLASSES else np.array([1 - outcome[0], outcome[0]])
    name = target.classes[int(shares.argmax())]
    return name if shares.max() > 0.999 else f"{name} in {shares.max():.0%} of its rows"


def _unit_excerpt(text: Firings, group: Group, columns: list[int]) -> str:
    """Return the sentence or passage of a text in which a group is strongest."""
    unit = text.windows[group.strength(text.codes[:, columns]).argmax()]
    return unit if len(unit) <= _LONGEST_UNIT else unit[:_LONGEST_UNIT].rsplit(" ", 1)[0] + "…"


class Testing:
    """Some groups of factors in the testing half. `strengths` is (units, groups), and 1 is present."""

    def __init__(self, halves: Halves, coded: CodedTable, layer: int, groups: list[Group]) -> None:
        self.groups, self.target, self._coded, self._layer = groups, halves.target, coded, layer
        self._factors = [factor for group in groups for factor in group.factors]
        self.units = halves.testing.sample(
            max(MOST_UNITS, _MOST_NUMBERS // (halves.basis.dense.shape[1] + len(self._factors)))
        )
        self.basis, strongest = halves.basis_of(self.units), coded.pooled(self.units.texts, layer, "max", self._factors)
        self.strengths = np.column_stack([own.strength(strongest[:, self._columns(own)].toarray()) for own in groups])
        columns, self._asked = np.unique([group.column for group in groups], return_inverse=True)
        self._outcomes = self.units.outcome[:, columns].toarray()

    def _columns(self, group: Group) -> list[int]:
        return [*map(self._factors.index, group.factors)]

    def outcome_of(self, at: int) -> np.ndarray:
        """Return the outcome (units,) for which a group is tested."""
        return self._outcomes[:, self._asked[at]]

    def _effects(self) -> tuple[list[Effect | None], list[Effect | None]]:
        """Return each group's effect, and for a specific one also that with the general ones held fixed."""
        is_general = np.array([group.is_general for group in self.groups])
        given = (
            self.strengths >= 1,
            self._outcomes,
            self._asked,
            self.basis,
            self.units.clusters,
            self.target.kind != NUMBER,
        )
        # The factors of tokens overlap so much that one's effect beside the others may well have the other sign.
        signs = None if self._coded.session.folder.unit == "token" else np.array([own.sign for own in self.groups])
        with_all = estimate_effects(*given, signs=signs)
        if is_general.all() or not is_general.any():
            return with_all, [None] * len(with_all)
        pairs = list(zip(estimate_effects(*given, left_out=is_general, signs=signs), with_all, is_general, strict=True))
        return [held if own else free for free, held, own in pairs], [None if own else held for _, held, own in pairs]

    def findings(self, table: Table, are_tokens: bool) -> list[Finding]:
        """Return a finding for each group that could be tested: the specific ones first, and the clearest first."""
        (effects, beside_general), target, units, present = (
            self._effects(),
            self.target,
            self.units,
            self.strengths >= 1,
        )
        tested = {at: effect for at, effect in enumerate(effects) if effect}
        agrees = {
            at: (self.outcome_of(at) > self.outcome_of(at).mean()) == (own.size > 0) for at, own in tested.items()
        }
        shown = {at: _choose_examples(self.strengths[:, at], present[:, at], agrees[at]) for at in tested}
        read = {at: np.flatnonzero(present[:, at])[:_WORD_TEXTS].tolist() for at in tested}
        wanted = np.array([unit for own in (*shown.values(), *read.values()) for unit in own], int)
        firings = self._coded.firings(np.unique(units.texts[wanted]), self._layer, self._factors)

        def example(at: int, unit: int) -> Example:
            group, text = self.groups[at], firings[units.texts[unit]]
            columns, outcome = self._columns(group), _shown_outcome(target, units.outcome[unit].toarray()[0])
            best = int((text.codes[:, columns] / group.thresholds).max(axis=0).argmax())
            excerpt = (
                _excerpt(text, columns[best], group.thresholds[best])
                if are_tokens
                else (_unit_excerpt(text, group, columns), [])
            )
            return Example(*excerpt, outcome, not agrees[at][unit], table.source(units.texts[unit]))

        def words(at: int) -> list[str]:
            texts, columns = [firings[units.texts[unit]] for unit in read[at]], self._columns(self.groups[at])
            if are_tokens:
                return _top_words(texts, columns[0])
            groups = [[_unit_excerpt(text, self.groups[at], columns) for text in texts], others]
            return [word for word, _ in Counter(next(telling_words(groups))).most_common(_WORDS)]

        findings, others = (
            [],
            [table.passages[text].words[:_LONGEST_UNIT] for text in units.sample(5 * _WORD_TEXTS).texts],
        )
        for at, effect in tested.items():
            group, own, outcome = self.groups[at], present[:, at], self.outcome_of(at)
            name = None if target.kind == NUMBER else target.classes[group.column if target.kind == CLASSES else 1]
            finding = Finding(
                group.factors[0],
                self._layer,
                name,
                effect.size,
                effect.interval,
                effect.p,
                threshold=float(group.thresholds[0]),
                share=float(own.mean()),
                mean_with=float(outcome[own].mean()),
                mean_without=float(outcome[~own].mean()),
                words=words(at),
                examples=[example(at, unit) for unit in shown[at]],
                merged=group.factors[1:],
                is_general=group.is_general,
                beside_general=beside_general[at],
            )
            findings.append(finding)
        return sorted(
            findings, key=lambda own: (own.is_general, own.p, -abs(own.effect) / max(np.ptp(own.interval), 1e-300))
        )
