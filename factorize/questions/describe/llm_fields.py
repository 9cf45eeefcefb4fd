"""The fields of a request that may ask a language model. No HTTP body has them, so no client can send text away."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from factorize.errors import FactorizeError, option, wrong_value
from factorize.factors.descriptions import BY_PHRASE, BY_RULE
from factorize.questions import fields
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.questions.describe.llm_server import LlmSettings


def _check_address(given: Any, name: str, _: Session) -> str:
    with suppress(AttributeError, TypeError, ValueError):
        address = urlsplit(url := given.strip())
        if address.scheme in ("http", "https") and address.hostname and address.port != 0 and url.isprintable():
            return url
    # The message does not repeat the address, which may hold a password.
    raise FactorizeError(f"{option(name)} must start with http:// or https://, as in http://127.0.0.1:8080/v1.")


class WithLlm(fields.Request):
    """The base of such requests."""

    llm: str | None = fields.declare(
        None,
        "The address of an OpenAI-compatible server, whose model then describes factors. Excerpts of your text "
        "are sent there. OpenAI gets the key in the variable OPENAI_API_KEY, and any other server that in "
        "FACTORIZE_LLM_KEY.",
        _check_address,
        str,
        metavar="URL",
        is_served=False,
    )
    llm_model: str | None = fields.word(None, "The model's name on that server.", "NAME", is_served=False)
    llm_timeout: float = fields.number(
        120, "The seconds that one request may take.", metavar="S", needs="llm", is_served=False, shapes_answer=False
    )
    llm_concurrency: int = fields.whole(
        4, "How many requests may run in parallel.", 1, 256, needs="llm", is_served=False, shapes_answer=False
    )

    def __post_init__(self) -> None:
        model = (self.llm_model or "").strip()
        if (self.llm, self.llm_model) != (None, None) and not (self.llm and model):
            both = f"{option('llm')}, with the server's address, and {option('llm_model')}"
            raise FactorizeError(f"A language model needs both {both}.")
        if model in (BY_RULE, BY_PHRASE):
            raise FactorizeError(
                f"The name `{model}` stands for descriptions made without a model. Serve it under another."
            )
        if self.llm_timeout <= 0:
            raise wrong_value("llm_timeout", "more than 0 seconds", self.llm_timeout)

    @property
    def llm_settings(self) -> "LlmSettings | None":
        from factorize.questions.describe.llm_server import LlmSettings

        model = (self.llm_model or "").strip()
        return LlmSettings(self.llm, model, self.llm_timeout, self.llm_concurrency) if self.llm else None
