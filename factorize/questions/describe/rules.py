"""Describing factors by rules, with no language model; and running a rule on new text."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated

import numpy as np
from scipy.sparse import csc_matrix

from factorize.corpus.words import trim
from factorize.display import Displayed
from factorize.errors import FactorizeError, warn
from factorize.factors.descriptions import BY_RULE, RULE_DESCRIPTIONS, Description, Rule, rule_description
from factorize.progress import Progress, Report
from factorize.questions.describe.corpus_parts import CorpusParts, Part
from factorize.questions.describe.rule_search import RuleSearch, score_rule
from factorize.questions.describe.saying import what_factors_say
from factorize.questions.describe.traits import EDGE, NAMES, TokenTraits, token_traits
from factorize.session import Session
from factorize.threads import map_blocks

_SHOWN = 5  # the most traits that are named for a condition; the rule itself keeps all
_LONGEST_WORD = 30
_PARTS = {  # each kind of piece has a name for use alone, and one for use after a list of words
    "whole": ("a word of one piece", "in one piece"),
    "first": ("the first piece of a split word", "its first piece"),
    "later": ("a later piece of a split word", "a later piece of it"),
    "middle": ("a middle piece of a split word", "a middle piece of it"),
    "last": ("the last piece of a split word", "its last piece"),
}
_LINKS = {"before": "after", "after": "before", "nearby": "near"}  # seen from the token
_BATCH_FACTORS = 128
_LEAST_F1 = 0.3  # A weaker rule is wrong about most tokens, so it would mislead as a name.


def _either(names: list[str]) -> str:
    shown = names if len(names) <= _SHOWN + 1 else [*names[:_SHOWN], f"{len(names) - _SHOWN} others"]
    return " or ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def trait_name(trait: str, slot: str) -> str:
    kind, _, value = trait.partition(":")
    if trait == EDGE:
        return "the start of the text" if slot == "before" else "the end of the text"
    if kind == "part":
        return _PARTS[value][0]
    if trait in NAMES:
        return NAMES[trait]
    if value.isspace():
        return "a line break" if "\n" in value else "a space"
    word = value[:_LONGEST_WORD] + "…" * (len(value) > _LONGEST_WORD)
    return f"“{'-' * (kind == 'later')}{word}{'-' * (kind == 'start')}”"


def _positions(traits: list[str]) -> str:
    ranges: list[list[int]] = []
    numbered = (trait[3:].split("-") for trait in traits if trait.startswith("at:") and trait != "at:last")
    for first, last in sorted((int(first), int(last)) for first, last in numbered):
        if ranges and first <= ranges[-1][1] + 1:
            ranges[-1][1] = max(ranges[-1][1], last)
        else:
            ranges.append([first, last])
    spelled = [str(first) if first == last else f"{first} to {last}" for first, last in ranges]
    places = [f"at position {_either(spelled)}"] if ranges else []
    places += ["at the last position"] * ("at:last" in traits)
    return " or ".join(places + [f"in the role {trait[5:]}" for trait in traits if trait.startswith("role:")])


def _names(traits: list[str], slot: str) -> list[str]:
    """Return the names of some traits. All endings share one name, which stands where the first of them would."""
    endings = [f"-{trait.partition(':')[2]}" for trait in traits if trait.startswith("ending:")]
    ending = f"a word ending in {'/'.join(endings)}"
    return list(dict.fromkeys(ending if t.startswith("ending:") else trait_name(t, slot) for t in traits))


def _subject(rule: Rule, lists: dict[str, str]) -> str:
    if "word" in rule and "piece" in rule and all(trait.startswith("part:") for trait in rule["piece"]):
        return f"{lists['word']} ({_either([_PARTS[trait[5:]][1] for trait in rule['piece']])})"
    return ", in ".join(lists[slot] for slot in ("piece", "word") if slot in lists)


def _distance(tokens: int) -> str:
    return f"{abs(tokens)} token{'s' * (abs(tokens) > 1)} {'later' if tokens > 0 else 'earlier'}"


def rule_text(rule: Rule) -> str:
    lists = {slot: _either(_names(traits, slot)) for slot, traits in rule.items() if slot != "position"}
    subject = _subject(rule, lists)
    places = [f"{link} {lists[slot]}" for slot, link in _LINKS.items() if slot in lists]
    places += [f"with {lists[slot]} {_distance(int(slot))}" for slot in lists if slot[0] in "+-"]
    places += [_positions(rule["position"])] if "position" in rule else []
    comma = "," * any(len(traits) > 1 for traits in list(rule.values())[:-1])
    if not subject:
        return "any token " + f"{comma} and ".join(places)
    return f"{comma} ".join([subject, *places])


class RuleMatch(Displayed):
    """A token of a new text of which a factor's rule is true. `Run.apply_rule` returns a list of these.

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
        kept = rule if own.is_informative and own.f1 > control.f1 and own.f1 >= _LEAST_F1 else None
        measures = {"precision": round(own.precision, 3), "recall": round(own.recall, 3)}
        text = rule_text(kept) if kept else None
        return Description(text, round(own.f1, 3), round(control.f1, 3), BY_RULE, layer, measures, kept)


def _other_meanings(
    parts: CorpusParts, maker: RuleMaker, factors: list[int], report: Report
) -> Iterator[tuple[int, list[int], Description]]:
    """Yield each factor that drifts, the layers where it does, and its description at the most important of those."""
    others = parts.other_layers(factors)
    activations = parts.activations([*others], [own[0] for own in others.values()])
    rules = maker.search(activations, report) if others else {}
    return ((f, own, maker.description(activations[f], rules[f], None, own[0])) for f, own in others.items())


def _said(session: Session, parts: CorpusParts, factors: list[int], report: Report) -> dict[int, list[str]]:
    from factorize.model.head import has_head

    try:
        model = session.coder().model
    except FactorizeError as error:
        warn(f"What the factors make the model say is left out. {error}")
        return {}
    return what_factors_say(session.reader, model, parts.windows, factors, report) if has_head(model) else {}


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
    for factor, layers, other in _other_meanings(parts, maker, missing, report):
        own, named = made[factor], ", ".join(map(str, sorted(layers)))
        text = own.text and f"{own.text}; but at layer {named}: {other.text or 'something else'}"
        made[factor] = replace(own, text=text, other_layers=sorted(layers), other_rule=other.rule)
    for factor, tokens in _said(session, parts, missing, report).items():
        made[factor] = replace(made[factor], says=tokens)
    reader.results(RULE_DESCRIPTIONS).keep(made, "The descriptions are")


def run_rule(session: Session, factor: int, texts: list[str]) -> list[RuleMatch]:
    session.folder.require_tokens("A rule is about tokens (`flag` applies any factor to new text)")
    if (found := rule_description(session.reader, factor)) is None:
        raise FactorizeError(f"Factor {factor} has no rule yet. `factorize describe` searches for one.")
    if not found.rule:
        raise FactorizeError(f"No rule was found that predicts factor {factor}, so there is none to run.")
    cut = session.coder().for_typed_text().cutter.texts(texts)
    tokens = [(row, window, *trim(window.text, *span)) for row, window in cut for _, *span in window.tokens.tolist()]
    matched = token_traits([window for _, window in cut]).matches(found.rule)
    return [
        RuleMatch(row, window.offset + start, window.offset + end, window.text[start:end])
        for row, window, start, end in (tokens[token] for token in np.flatnonzero(matched))
    ]
