"""Descriptions of factors as a run stores them, and which of a factor's descriptions is shown."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from factorize.display import Displayed
from factorize.store.folder import Folder
from factorize.store.reader import Reader
from factorize.store.results import ResultKind, Results

# For each of one or two slots, such as `word` or `before`, the traits of which a token must have one.
Rule = dict[str, list[str]]

BY_RULE, NO_RULE = "rule", "no rule was found"
QUOTING_TRAITS = ("is:", "start:", "later:")  # these hold a word or a piece of the corpus
_LLM_LEAD = 0.1  # over guessing and over the control: a little more than a score's standard error


@dataclass(frozen=True)
class Description(Displayed):
    """What a factor responds to, in plain words, and how well those words predict it. `Run.describe` makes it.

    Attributes
    ----------
    text : str or None
        The description. It is None if no rule was found that predicts the factor.
    score : float
        How well it predicts the factor on passages that it was not made from. For a rule, this is F1. For a language
        model's description it is the mean accuracy of detection and fuzzing, where guessing gets 0.5.
    control : float
        The same score for the description of a random other factor.
    by : str
        `rule`, or the name of the language model that wrote it.
    layer : int
        The layer at which the factor was described, which is its peak layer.
    measures : dict
        The parts of the score: `precision` and `recall`, or `detection` and `fuzzing`.
    rule : dict or None
        The rule as data, which `Run.apply_rule` runs on new text.

    Examples
    --------
    >>> [factor] = run.describe(7)
    >>> factor.description.text, factor.description.score
    """

    text: str | None
    score: float
    control: float
    by: str
    layer: int
    measures: dict[str, float] = field(default_factory=dict)
    rule: Rule | None = None


RULE_DESCRIPTIONS = ResultKind("descriptions", 1, Description)
# An entry has a description for each language model, by the model's name.
LLM_DESCRIPTIONS = ResultKind("llm-descriptions", 1, dict[str, Description], has_text=True)
KINDS = (RULE_DESCRIPTIONS.name, LLM_DESCRIPTIONS.name)


def quotes_corpus(description: Description) -> bool:
    """Whether a rule lists words or pieces. One that names only shapes, classes and positions does not."""
    return any(trait.startswith(QUOTING_TRAITS) for traits in (description.rule or {}).values() for trait in traits)


def _may_hold(folder: Folder, rule: Description) -> bool:
    """A run without its text has no rule that quotes it, though the cache may have those of the run that it is from."""
    return folder.has("text") or not quotes_corpus(rule)


def _rules(reader: Reader) -> dict[int, Description]:
    stored = reader.results(RULE_DESCRIPTIONS).read()
    return {factor: found for factor, found in stored.items() if _may_hold(reader.folder, found)}


def _shown(rule: Description | None, written: Mapping[str, Description]) -> Description | None:
    """Scores of the two kinds cannot be compared. A language model's words are shown once they clearly do better
    than guessing, or where there is no rule."""
    best = max(written.values(), key=lambda description: description.score, default=None)
    if best and (round(best.score - max(best.control, 0.5), 3) >= _LLM_LEAD or not (rule and rule.text)):
        return best
    return rule


def rule_description(reader: Reader, factor: int) -> Description | None:
    found = reader.results(RULE_DESCRIPTIONS).read().get(factor)
    return found if found and _may_hold(reader.folder, found) else None


def description_of(reader: Reader, factor: int) -> Description | None:
    return _shown(rule_description(reader, factor), reader.results(LLM_DESCRIPTIONS).read().get(factor, {}))


def shown_descriptions(reader: Reader) -> dict[int, Description]:
    """Return `description_of` each factor that has one."""
    rules, written = _rules(reader), reader.results(LLM_DESCRIPTIONS).read()
    shown = {factor: _shown(rules.get(factor), written.get(factor, {})) for factor in sorted({*rules, *written})}
    return {factor: found for factor, found in shown.items() if found and factor < reader.factors}


def copy_descriptions(reader: Reader, export: Folder) -> None:
    """Give an exported run the descriptions of its layers. Any words of a language model might quote the corpus."""
    rules = {
        factor: found
        for factor, found in _rules(reader).items()
        if found.layer in export.layers and _may_hold(export, found)
    }
    written = {
        factor: by_model
        for factor, by_model in reader.results(LLM_DESCRIPTIONS).read().items()
        if export.has("text") and all(found.layer in export.layers for found in by_model.values())
    }
    if rules:
        Results(export, RULE_DESCRIPTIONS).add(rules)
    if written:
        Results(export, LLM_DESCRIPTIONS).add(written)


def credit(description: Description) -> str:
    """Return who made a description and its score, as they stand beside its text."""
    measure = "F1" if description.by == BY_RULE else "accuracy"
    return f"{description.by}, {measure} {description.score:.2f}, control {description.control:.2f}"
