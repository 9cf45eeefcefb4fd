"""Descriptions of factors as a run stores them, and which of a factor's descriptions is shown."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Annotated

from factorize.display import Displayed
from factorize.names import model_name
from factorize.store.folder import Folder
from factorize.store.reader import Reader
from factorize.store.results import ResultKind

# For each of one or two slots, such as `word` or `before`, the traits of which a token must have one.
Rule = dict[str, list[str]]

BY_RULE, BY_PHRASE = "rule", "phrase"
QUOTING_TRAITS = ("is:", "start:", "later:")  # these hold a word or a piece of the corpus
_LLM_LEAD = 0.1  # over guessing and over the control: a little more than a score's standard error


class Description(Displayed):
    """What a factor responds to, in plain words, and how well those words predict it. `Run.describe` makes it.

    >>> [factor] = run.describe(7)
    >>> factor.description.text, factor.description.score
    """

    _html = "factorize.render.notebook:description_html"

    text: Annotated[str | None, "The description. It is None if none was found that predicts the factor."]
    score: Annotated[
        float,
        "How well it predicts the factor on passages that it was not made from. For a rule or a phrase, this is "
        "F1. For a language model's description it is the mean accuracy of its tests, where guessing gets 0.5.",
    ]
    control: Annotated[float, "The same score for the description of a random other factor."]
    by: Annotated[
        str, "`rule`; `phrase`, for a sentence or a passage; or the name of the language model that wrote it."
    ]
    layer: Annotated[int, "The layer at which the factor was described, which is its peak layer."]
    measures: Annotated[
        dict[str, float], "The parts of the score: `precision` and `recall`, or `detection` and `fuzzing`."
    ] = field(default_factory=dict)
    rule: Annotated[Rule | None, "The rule as data, which `Run.apply_rule` runs on new text."] = None
    phrase: Annotated[str | None, "The key phrase, if it is `by` a phrase."] = None
    sentence: Annotated[str | None, "The short sentence of the corpus that stands beside that phrase."] = None
    says: Annotated[list[str], "The tokens that the factor makes the model say, if that effect is steady."] = field(
        default_factory=list
    )
    other_layers: Annotated[list[int], "The layers at which the factor matters but means something else."] = field(
        default_factory=list
    )
    other_rule: Annotated[Rule | None, "Its rule at the most important of those layers, if one holds up."] = None

    @property
    def text_or_lack(self) -> str:
        """The description, or else a few words that say that there is none."""
        return self.text or ("no name holds up" if self.by == BY_PHRASE else "no rule was found")

    @property
    def remark(self) -> str:
        """What is known beyond the text: what the factor makes the model say, and where it means something else."""
        says = f"makes the model say {', '.join(f'“{token}”' for token in self.says)}"
        other = f"means something else at layer {', '.join(map(str, self.other_layers))}"
        return "; ".join([says] * bool(self.says) + [other] * bool(self.other_layers and not self.text))

    @property
    def holds_up(self) -> bool:
        """Whether it predicts its factor clearly better than guessing and than its control."""
        is_offline = self.by in (BY_RULE, BY_PHRASE)
        return bool(self.text) and (is_offline or round(self.score - max(self.control, 0.5), 3) >= _LLM_LEAD)


def _exported_rule(found: Description, _: Folder, export: Folder) -> Description | None:
    """Return a rule if an export may have it. A rule that lists words or pieces quotes the corpus."""
    conditions = [*(found.rule or {}).values(), *(found.other_rule or {}).values()]
    has_words = any(trait.startswith(QUOTING_TRAITS) for traits in conditions for trait in traits)
    if found.layer not in export.layers or (has_words and not export.has("text")):
        return None
    return found if export.has("text") else replace(found, says=[])  # The model may repeat the texts that it was given.


def _exported_by_model(by_model: dict[str, Description], _: Folder, export: Folder) -> dict[str, Description] | None:
    shared = {model_name(name): replace(found, by=model_name(found.by)) for name, found in by_model.items()}
    return shared if all(found.layer in export.layers for found in shared.values()) else None


RULE_DESCRIPTIONS = ResultKind("descriptions", 1, Description, "nobody", for_export=_exported_rule)
NAMES = ResultKind("names", 1, Description, "corpus")  # Sentences and passages have these in place of rules.
# An entry has a description for each language model, by the model's name.
LLM_DESCRIPTIONS = ResultKind("llm-descriptions", 1, dict[str, Description], "corpus", for_export=_exported_by_model)
# A draft is what a language model wrote, before it is scored. Nothing shows it, so no export has it.
LLM_DRAFTS = ResultKind("llm-drafts", 1, str, "corpus", for_export=lambda *_: None)


def _shown(rule: Description | None, written: Mapping[str, Description]) -> Description | None:
    """Choose a language model's words if they clearly beat guessing or there is no rule, and otherwise the rule.

    The scores of the two kinds cannot be compared with each other.
    """
    best = max(written.values(), key=lambda description: description.score, default=None)
    if best and (best.holds_up or not (rule and (rule.text or rule.by == BY_PHRASE))):
        return replace(best, says=rule.says, other_layers=rule.other_layers) if rule else best
    return rule


def _offline_descriptions(reader: Reader) -> Mapping[int, Description]:
    return reader.results(RULE_DESCRIPTIONS if reader.folder.unit == "token" else NAMES).read()


def rule_description(reader: Reader, factor: int) -> Description | None:
    """Return the description that was made without a language model: a rule, or a phrase with a sentence."""
    return _offline_descriptions(reader).get(factor)


def description_of(reader: Reader, factor: int) -> Description | None:
    return _shown(rule_description(reader, factor), reader.results(LLM_DESCRIPTIONS).read().get(factor, {}))


def shown_descriptions(reader: Reader) -> dict[int, Description]:
    """Return `description_of` each factor that has one."""
    rules, written = _offline_descriptions(reader), reader.results(LLM_DESCRIPTIONS).read()
    shown = {factor: _shown(rules.get(factor), written.get(factor, {})) for factor in sorted({*rules, *written})}
    return {factor: found for factor, found in shown.items() if found and factor < reader.factors}


def credit(description: Description) -> str:
    """Return who made a description and its score, as they stand beside its text."""
    measure = "F1" if description.by in (BY_RULE, BY_PHRASE) else "accuracy"
    return f"{description.by}, {measure} {description.score:.2f}, control {description.control:.2f}"


def short_form(name: str, made: Description | None) -> str:
    """Return a name's key phrase, if it is the name that was `made` of a phrase and a sentence."""
    return made.phrase if made and made.phrase and made.text == name else name
