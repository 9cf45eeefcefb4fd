"""The request of `steer`: for one text, for an erasure, or for a behaviour over many prompts."""

from dataclasses import replace
from typing import Any

from factorize.arguments import as_chat, find_position
from factorize.config import READING
from factorize.errors import FactorizeError, option
from factorize.model.prompts import Prompt
from factorize.model.source import ModelSource
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.question import Question, Route
from factorize.questions.steer.result import Behaviour, Erasure, Steering
from factorize.session import Session

# The options that only some uses of `steer` take.
_OF_A_TEXT = ("word", "position", "scale", "remove", "n", "sweep")
_OF_WRITING = ("chat", "start_token", "generate", "temperature", "add")
_OF_A_BEHAVIOUR, _OF_A_TABLE = ("pattern", "detector", "instruction"), ("target", "group")


class SteerRequest(fields.AtToken):
    """Change some factors' activations to scale * activation + add, or erase them, and see what the model then does.

    Without a word or a position, every token is changed.
    """

    factor: list[int] | None = fields.declare(
        None,
        "A factor's number, or several. With `examples` and a behaviour, they are chosen if none is given.",
        lambda value, _, session: session.factors(value),
        list[int],
        metavar="FACTOR",
        is_argument=True,
        served={"max_length": 100},
    )
    text: str | list[Any] | None = fields.text(
        None,
        "For a masked model, a text with one [MASK]. For a causal one, the words before the one to predict. For a "
        "classifier, any text.",
        takes_chat=True,
        is_argument=True,
    )
    scale: float | None = fields.number(None, "What to multiply the factors' activations by. 0 removes the factors.")
    remove: bool = fields.switch(False, "The same as a `scale` of 0.", is_served=False)
    add: float | None = fields.number(None, "How much activation to add to each factor, also where it has none.")
    erase: bool = fields.switch(
        False, "Take the factors' concept out at every layer, with the factors that stand in for it."
    )
    layer: int | None = fields.layer(
        "The layer. By default, the one at which the factors are most important. For `erase`, their tokens there "
        "make the concept, by default where each is present most often."
    )
    n: int = fields.n(10, "How many of the likeliest answers to give, before the change and after it.")
    chat: bool = fields.switch(False, "Give the text to a chat model as the user's message.")
    start_token: bool = fields.start_token()
    generate: int | None = fields.whole(
        None,
        "How many tokens a causal model generates, with the change and without. For a behaviour, 40.",
        1,
        2000,
        200,
    )
    temperature: float = fields.number(0.7, "The temperature of generation; 0 takes the likeliest token.", 0, 100)
    seed: int = fields.seed("The seed of generation, of the split of the prompts, and of a random erasure.")
    sweep: bool = fields.switch(
        False, "Also generate at several multiples of `add`, beside random directions, and measure fluency."
    )
    examples: Any = fields.table(None, "In place of a text: prompts for a behaviour; or for `erase`, a labelled table.")
    pattern: str | None = fields.word(
        None, "A regular expression, in any letter case, that finds the behaviour in a text.", "REGEX", is_served=False
    )
    detector: fields.Files | None = fields.files(None, "In place of `pattern`: a detector that `flag` has saved.")
    instruction: str | None = fields.text(None, "Also try just asking the model for the behaviour.", is_served=False)
    target: str | None = fields.word(None, "The column of the true labels, if not `label`.", "COLUMN", is_served=False)
    group: str | None = fields.word(
        None, "Also give the accuracy for each value of this column.", "COLUMN", is_served=False
    )
    other_model: ModelSource | None = fields.other_model(
        None, "A model that was fine-tuned from the run's, such as a classifier, to change in its place."
    )
    save_model: fields.Files | None = fields.out(
        "Write the model with the erasure in its weights, for plain transformers.", metavar="FOLDER", needs="erase"
    )
    overwrite: bool = fields.switch(
        False, "Let `save_model` replace what is there.", is_served=False, needs="save_model"
    )
    reading: dict[str, Any] = fields.reading(READING)

    @property
    def is_for_behaviour(self) -> bool:
        return self.examples is not None and not self.erase

    def _refuse(self, names: tuple[str, ...], use: str) -> None:
        if stray := self.changed(names):
            raise FactorizeError(f"{option(stray[0])} does nothing {use}. Leave it out.")

    def _check_text(self) -> None:
        scale, add = option("scale"), option("add")
        if len(ways := self.changed(("scale", "remove", "erase", *["add"] * self.erase))) > 1:
            raise FactorizeError(
                f"Give {option(ways[1])} or {option(ways[0])}, not both: each says how the factor changes."
            )
        if not ways and self.add is None:
            raise FactorizeError(f"Say how to change the factor: with {scale}, which at 0 removes it, or with {add}.")
        if self.sweep and not (self.add and self.generate and not ways):
            raise FactorizeError(
                f"{option('sweep')} tries multiples of {add} on generated text. Give {add} and {option('generate')}, "
                f"and no {scale}."
            )
        if self.generate is None:
            self._refuse(("temperature", "seed"), f"without {option('generate')}")

    def __post_init__(self) -> None:
        examples, erase = option("examples"), option("erase", True)
        if (self.text is None) == (self.examples is None) and (self.text is not None or not self.erase):
            raise FactorizeError(f"Give either a text to steer, or a file of them with {examples}.")
        if len(self.detector or ()) > 1 or len(self.save_model or ()) > 1:
            raise FactorizeError(f"Give {option('detector')} or {option('save_model')} only once.")
        if self.factor is None and not (self.is_for_behaviour and self.add is None):
            raise FactorizeError("Name the factors to change.")
        if self.examples is None:
            self._refuse((*_OF_A_BEHAVIOUR, *_OF_A_TABLE, "reading"), f"without {examples}")
        if self.text is not None:
            self._check_text()
        elif self.erase:
            self._refuse((*_OF_A_TEXT, *_OF_WRITING, *_OF_A_BEHAVIOUR), f"with {erase} and no text")
            self._refuse(("seed",) * (self.examples is None), f"without {examples}")
        elif (self.pattern is None) == (self.detector is None):
            raise FactorizeError(
                f"Say what to look for, with either {option('pattern')} or {option('detector')}. Or test a classifier, "
                f"with {erase}."
            )
        else:
            self._refuse((*_OF_A_TEXT, *_OF_A_TABLE), "for a behaviour")


def _layer_of(session: Session, request: SteerRequest) -> int:
    """Return the given layer, or else the one at which the factors together are most important."""
    if request.layer is not None:
        return request.layer
    return session.reader.layers[session.reader.table.importance[request.factor].sum(axis=0).argmax()]


def _of_text(session: Session, request: SteerRequest, report: Report) -> Steering:
    given = as_chat(request.text or "") if request.chat else request.text or ""
    token = request.word, request.occurrence, request.position
    has_token = request.word is not None or request.position is not None
    if has_token and isinstance(given, str):  # a wrong word is refused before the model loads
        find_position(given, *token)
    factors, layer = request.factor or [], _layer_of(session, request)
    coder = session.coder_with_head(request.other_model).for_typed_text(request.start_token)

    from factorize.model.generating import Sampling
    from factorize.model.predictor import TAG, Predictor
    from factorize.questions.steer.generation import Continuer
    from factorize.questions.steer.steering import Change, steer
    from factorize.questions.steer.writing import Writer

    if request.erase and has_token and Predictor(coder.model).kind != TAG:
        raise FactorizeError(f"An erasure acts on every token, so it cannot go with {option('word')}.")
    prompt, erasure = Prompt.of(coder.cutter, given, None, coder.model.classifier is not None), None
    scale = 0.0 if request.remove else 1.0 if request.scale is None else request.scale
    change = Change(
        factors, layer, scale, request.add or 0.0, find_position(prompt.text, *token) if has_token else None
    )
    writer = Writer(coder, Sampling(request.generate, request.temperature, request.seed)) if request.generate else None
    if request.erase:
        from factorize.questions.steer.repair import erase

        erasure, eraser = erase(session, request, coder, report)
        change = replace(change, erasing=eraser.erasing)
    continuer = Continuer(writer, prompt, change) if writer else None
    found = replace(
        steer(coder, prompt, change, session.reader.labels.read().get(factors[0]), request.n), erasure=erasure
    )
    if continuer is None:
        return found
    return replace(found, generation=continuer.generation(), sweep=continuer.sweep(report) if request.sweep else [])


def _answer(session: Session, request: SteerRequest, report: Report) -> Steering | Erasure | Behaviour:
    if request.text is not None:
        return _of_text(session, request, report)
    coder = session.coder_with_head(request.other_model).for_typed_text(request.start_token)
    if request.erase:
        from factorize.questions.steer.repair import erase

        return erase(session, request, coder, report)[0]

    from factorize.questions.steer.behaviour import steer_examples

    request = request if request.add is None else replace(request, layer=_layer_of(session, request))
    return steer_examples(session, request, coder, report)


STEER = Question(
    "steer",
    SteerRequest,
    _answer,
    Route(gives=Steering),
    needs_tokens="`steer` changes the states of tokens while the model runs",
)
