"""The request of `describe`."""

from dataclasses import replace
from typing import TYPE_CHECKING

from factorize.errors import FactorizeError, option
from factorize.factors.descriptions import LLM_DESCRIPTIONS, LLM_DRAFTS, NAMES, RULE_DESCRIPTIONS, rule_description
from factorize.factors.factor import Factor, describe_factor
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.describe.llm_fields import WithLlm
from factorize.questions.question import Question
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.questions.describe.rules import RuleMatch


class DescribeRequest(WithLlm):
    """Describe factors in plain words, and score each description on held-out passages beside a control.

    By default each description is found offline: a rule for tokens, and a key phrase with a typical sentence for
    sentences and passages. The run keeps them, so a job that was stopped goes on where it was. Labels never change.
    """

    factors: list[int] | None = fields.factors("The factors to describe. By default, all.")
    on: list[str] | None = fields.texts(None, "Run the rule of one factor on this text.")

    def __post_init__(self) -> None:
        if self.on and (len(self.factors or ()) != 1 or self.llm):
            raise FactorizeError(
                f"{option('on')} runs the rule of one factor. Give exactly one {option('factors')}, and no "
                f"{option('llm')}."
            )
        super().__post_init__()


def _answer(session: Session, request: DescribeRequest, report: Report) -> list[Factor] | list["RuleMatch"]:
    from factorize.questions.describe.llm_descriptions import describe_by_llm, llm_description
    from factorize.questions.describe.rules import describe_by_rules, run_rule
    from factorize.questions.describe.run_names import describe_by_phrases

    reader, chosen = session.reader, session.factors(request.factors)
    live = [factor for factor in chosen if reader.table.importance[factor].any()]
    if settings := request.llm_settings:
        describe_by_llm(session, live, settings, report)
        made = {factor: llm_description(reader, factor, settings.model) for factor in chosen}
    else:
        (describe_by_rules if session.folder.unit == "token" else describe_by_phrases)(session, live, report)
        made = {factor: rule_description(reader, factor) for factor in chosen}
    if request.on:
        return run_rule(session, chosen[0], request.on)
    return [replace(describe_factor(reader, factor), description=own) for factor, own in made.items()]


# It has no route, so that no client can make the service send the corpus to an address.
DESCRIBE = Question(
    "describe", DescribeRequest, _answer, route=None, stores=(RULE_DESCRIPTIONS, NAMES, LLM_DESCRIPTIONS, LLM_DRAFTS)
)
