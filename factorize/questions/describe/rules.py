"""Describing factors by rules, with no language model; and running a rule on new text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.sparse import csc_matrix

from factorize.corpus.words import trim
from factorize.display import Displayed
from factorize.errors import FactorizeError
from factorize.factors.descriptions import BY_RULE, RULE_DESCRIPTIONS, Description, Rule, rule_description
from factorize.progress import Progress, Report
from factorize.questions.describe.corpus_parts import CorpusParts, Part
from factorize.questions.describe.rule_search import RuleSearch, score_rule
from factorize.questions.describe.traits import TokenTraits, token_traits
from factorize.questions.describe.wording import rule_text
from factorize.session import Session
from factorize.threads import map_blocks

_BATCH_FACTORS = 128


@dataclass(frozen=True)
class RuleMatch(Displayed):
    """A token of a new text of which a factor's rule is true. `Run.apply_rule` returns a list of these.

    Examples
    --------
    >>> best = max(run.describe(), key=lambda factor: factor.description.score)
    >>> [(match.start, match.end) for match in run.apply_rule(best, "The king left the city.")]
    """

    row: Annotated[int, "The text's position among those that were given."]
    start: Annotated[int, "Where the token starts in that text, in code points."]
    end: Annotated[int, "Where the token ends."]
    piece: Annotated[str, "The text of that span."]


def other_factor(factor: int, among: np.ndarray) -> int:
    """Return a random other factor, which gives the control. It is the same each time, and -1 if there is none.

    `among` is ascending.
    """
    own = int(np.searchsorted(among, factor))
    is_among = own < len(among) and among[own] == factor
    if len(among) == is_among:
        return -1
    drawn = int(np.random.default_rng(factor).integers(len(among) - is_among))
    return int(among[drawn + (is_among and drawn >= own)])


class RuleMaker:
    """Searches rules on one part of some tokens, and scores them on the other."""

    def __init__(self, traits: TokenTraits, searched: Part, held_out: Part) -> None:
        self._searched, self._held_out = searched, held_out
        self._search, self._scored = RuleSearch(traits.of_tokens(searched.tokens)), traits.of_tokens(held_out.tokens)

    def search(self, activations: Mapping[int, csc_matrix], report: Report) -> dict[int, Rule | None]:
        columns, rules = list(activations.values()), list[Rule | None]()

        def search_one(place: slice) -> Rule | None:
            return self._search.best_rule(self._searched.firings(columns[len(rules) + place.start]))

        report(Progress("describe", 0, len(columns), "factors"))
        while len(rules) < len(columns):
            rules += map_blocks(search_one, min(_BATCH_FACTORS, len(columns) - len(rules)), 1, None)
            report(Progress("describe", len(rules), len(columns), "factors"))
        return dict(zip(activations, rules, strict=True))

    def description(self, column: csc_matrix, rule: Rule | None, other: Rule | None, layer: int) -> Description:
        """Score a factor's rule beside another factor's. A rule that does not hold up is left out."""
        firings = self._held_out.firings(column)
        own, control = (score_rule(self._scored.matches(each), firings) for each in (rule, other))
        kept = rule if own.is_informative and own.f1 > control.f1 else None
        measures = {"precision": round(own.precision, 3), "recall": round(own.recall, 3)}
        text = rule_text(kept) if kept else None
        return Description(text, round(own.f1, 3), round(control.f1, 3), BY_RULE, layer, measures, kept)


def describe_by_rules(session: Session, factors: list[int], report: Report) -> None:
    """Store a description for each of the factors that has none yet."""
    reader = session.reader
    if not (missing := [factor for factor in factors if rule_description(reader, factor) is None]):
        return
    live = np.flatnonzero(reader.table.importance.any(axis=1))
    others = {factor: other_factor(factor, live) for factor in missing}
    parts = CorpusParts(reader, session.coder, report)
    activations = parts.activations(sorted({*missing, *others.values()} - {-1}))
    maker = RuleMaker(token_traits(parts.windows), parts.searched, parts.held_out)
    rules = maker.search(activations, report)
    made = {f: maker.description(activations[f], rules[f], rules.get(others[f]), reader.peak_layer(f)) for f in missing}
    reader.results(RULE_DESCRIPTIONS).keep(made, "The descriptions are")


def run_rule(session: Session, factor: int, texts: list[str]) -> list[RuleMatch]:
    if (found := rule_description(session.reader, factor)) is None:
        raise FactorizeError(f"Factor {factor} has no rule yet. `factorize describe` searches for one.")
    if not found.rule:
        raise FactorizeError(f"No rule was found that predicts factor {factor}, so there is none to run.")
    cut = session.coder().cutter.texts(texts)
    tokens = [(row, window, *trim(window.text, *span)) for row, window in cut for _, *span in window.tokens.tolist()]
    matched = token_traits([window for _, window in cut]).matches(found.rule)
    return [
        RuleMatch(row, window.offset + start, window.offset + end, window.text[start:end])
        for row, window, start, end in (tokens[token] for token in np.flatnonzero(matched))
    ]
