"""The request of `steer`."""

from dataclasses import replace
from typing import Any

from factorize.arguments import as_chat, find_position
from factorize.errors import FactorizeError, option
from factorize.model.prompts import Prompt
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.question import Question
from factorize.questions.steer.steering import Change, Steering, steer
from factorize.session import Session


class SteerRequest(fields.AtToken):
    """Change a factor's activations to scale * activation + add, and see how the prediction or generated text moves.

    Without a word or a position, every token is changed.
    """

    factor: int = fields.factor()
    text: str | list[Any] = fields.text(
        fields.REQUIRED,
        "For a masked model, a text with one [MASK]. For a causal model, the words before the one to predict.",
        takes_chat=True,
        is_argument=True,
    )
    scale: float | None = fields.number(None, "What to multiply the factor's activations by. 0 removes the factor.")
    remove: bool = fields.switch(False, "The same as a `scale` of 0.", is_served=False)
    add: float | None = fields.number(None, "How much activation to add, also where the factor has none.")
    layer: int | None = fields.layer()
    n: int = fields.n(10, "How many of the likeliest tokens to give, before the change and after it.")
    chat: bool = fields.switch(False, "Give the text to a chat model as the user's message.")
    start_token: bool = fields.start_token()
    generate: int | None = fields.whole(
        None, "How many tokens a causal model generates, once with the change and once without.", 1, 2000, 200
    )
    temperature: float = fields.number(
        0.7, "The temperature of generation; 0 takes the likeliest token.", 0, 100, needs="generate"
    )
    seed: int = fields.seed("The seed of generation.", needs="generate")
    sweep: bool = fields.switch(
        False, "Also generate at several multiples of `add`, beside random directions, and measure fluency."
    )

    def __post_init__(self) -> None:
        scale, add = option("scale"), option("add")
        if self.remove and self.scale is not None:
            raise FactorizeError(f"Give {option('remove')} or {scale}, not both: to remove is to scale by 0.")
        if not self.remove and self.scale is None and self.add is None:
            raise FactorizeError(f"Say how to change the factor: with {scale}, which at 0 removes it, or with {add}.")
        if self.sweep and not (self.add and self.generate and self.scale is None and not self.remove):
            raise FactorizeError(
                f"{option('sweep')} tries multiples of {add} on generated text. Give {add} and {option('generate')}, "
                f"and no {scale}."
            )


def _answer(session: Session, request: SteerRequest, report: Report) -> Steering:
    given = as_chat(request.text) if request.chat else request.text
    token = request.word, request.occurrence, request.position
    has_token = request.word is not None or request.position is not None
    if has_token and isinstance(given, str):  # a wrong word is refused before the model loads
        find_position(given, *token)
    factor, layer = session.at(request.factor, request.layer)
    coder = session.coder().for_typed_text(request.start_token)
    prompt, label = Prompt.of(coder.cutter, given), session.reader.labels.read().get(factor)
    scale = 0.0 if request.remove else 1.0 if request.scale is None else request.scale
    change = Change(factor, layer, scale, request.add or 0.0, find_position(prompt.text, *token) if has_token else None)
    if request.generate is None:
        return steer(coder, prompt, change, label, request.n)

    from factorize.model.generating import Sampling
    from factorize.questions.steer.generation import Continuer

    continuer = Continuer(coder, prompt, change, Sampling(request.generate, request.temperature, request.seed))
    found = steer(coder, prompt, change, label, request.n)
    return replace(found, generation=continuer.generation(), sweep=continuer.sweep(report) if request.sweep else [])


STEER = Question(
    "steer", SteerRequest, _answer, needs_tokens="`steer` changes the states of tokens while the model runs"
)
