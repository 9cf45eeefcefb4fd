"""The request of `describe`."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from factorize.errors import FactorizeError, option, wrong_value
from factorize.factors.descriptions import BY_RULE, LLM_DESCRIPTIONS, LLM_DRAFTS, RULE_DESCRIPTIONS, rule_description
from factorize.factors.factor import Factor, describe_factor
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.question import Question
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.questions.describe.rules import RuleMatch


def _check_address(given: Any, name: str, _: Session) -> str:
    with suppress(AttributeError, TypeError, ValueError):
        address = urlsplit(url := given.strip())
        if address.scheme in ("http", "https") and address.hostname and address.port != 0 and url.isprintable():
            return url
    # The message does not repeat the address, which may hold a password.
    raise FactorizeError(f"{option(name)} must start with http:// or https://, as in http://127.0.0.1:8080/v1.")


class DescribeRequest(fields.Request):
    """Describe factors in plain words, and score each description on held-out passages beside a control.

    By default each description is a rule, which is found offline. The run keeps the descriptions, so a job that was
    stopped goes on where it was. Labels are never changed.
    """

    factors: list[int] | None = fields.factors("The factors to describe. By default, all.")
    on: list[str] | None = fields.texts(None, "Run the rule of one factor on this text.")
    llm: str | None = fields.declare(
        None,
        "The address of an OpenAI-compatible server, whose model then writes the descriptions. Excerpts of the corpus "
        "are sent there. OpenAI gets the key in the variable OPENAI_API_KEY, and any other server that in "
        "FACTORIZE_LLM_KEY.",
        _check_address,
        str,
        metavar="URL",
    )
    llm_model: str | None = fields.word(None, "The model's name on that server.", "NAME")
    llm_timeout: float = fields.number(120, "The seconds that one request may take.", metavar="S", needs="llm")
    llm_concurrency: int = fields.whole(4, "How many requests may run in parallel.", 1, 256, needs="llm")

    def __post_init__(self) -> None:
        model = (self.llm_model or "").strip()
        if self.on and (len(self.factors or ()) != 1 or self.llm):
            raise FactorizeError(
                f"{option('on')} runs the rule of one factor. Give exactly one {option('factors')}, and no "
                f"{option('llm')}."
            )
        if (self.llm, self.llm_model) != (None, None) and not (self.llm and model):
            both = f"{option('llm')}, with the server's address, and {option('llm_model')}"
            raise FactorizeError(f"A language model needs both {both}.")
        if model == BY_RULE:
            raise FactorizeError(
                "The name `rule` stands for descriptions made without a model. Serve it under another."
            )
        if self.llm_timeout <= 0:
            raise wrong_value("llm_timeout", "more than 0 seconds", self.llm_timeout)


def _answer(session: Session, request: DescribeRequest, report: Report) -> list[Factor] | list["RuleMatch"]:
    from factorize.questions.describe.llm_descriptions import describe_by_llm, llm_description
    from factorize.questions.describe.llm_server import LlmSettings
    from factorize.questions.describe.rules import describe_by_rules, run_rule

    reader, chosen = session.reader, session.factors(request.factors)
    live = [factor for factor in chosen if reader.table.importance[factor].any()]
    if request.llm and request.llm_model:
        settings = LlmSettings(request.llm, request.llm_model.strip(), request.llm_timeout, request.llm_concurrency)
        describe_by_llm(session, live, settings, report)
        made = {factor: llm_description(reader, factor, settings.model) for factor in chosen}
    else:
        describe_by_rules(session, live, report)
        made = {factor: rule_description(reader, factor) for factor in chosen}
    if request.on:
        return run_rule(session, chosen[0], request.on)
    return [replace(describe_factor(reader, factor), description=own) for factor, own in made.items()]


# It has no route, so that no client can make the service send the corpus to an address.
DESCRIBE = Question(
    "describe", DescribeRequest, _answer, route=None, stores=(RULE_DESCRIPTIONS, LLM_DESCRIPTIONS, LLM_DRAFTS)
)
