"""The request of `attribute`, for one text or for a file of examples."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from factorize.arguments import as_chat
from factorize.config import TABLE_READING, Settings
from factorize.corpus.files import find_files
from factorize.display import DisplayedList
from factorize.errors import FactorizeError, option, warn
from factorize.factors.factor import name_with_effect, with_present_names
from factorize.model.source import ModelSource
from factorize.model.text_coder import TextCoder
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.attribute.result import CIRCUITS, Attribution, Circuit
from factorize.questions.question import Question, Route
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.model.predictor import Predictor


_OF_A_TEXT, _OF_EXAMPLES = ("target", "against", "instead", "pair", "chat"), ("max_examples", "seed")


class AttributeRequest(fields.Request):
    """Find the factors behind a prediction, and check the leading ones by really taking them away."""

    text: str | list[Any] | None = fields.text(
        None,
        "For a masked model, a text with one [MASK]. For a causal one, the words before the one to predict. For a "
        "classifier, any text.",
        served=2000,
        takes_chat=True,
        is_argument=True,
    )
    target: str | None = fields.word(
        None,
        "A word of one token, or a label. By default, the model's own answer. Write ' ing' for the token that "
        "starts with a space, or '##ing' for the one that does not.",
        "T",
    )
    pair: str | None = fields.text(None, "A second text, for a model that reads pairs, such as a reranker.", 2000)
    against: str | None = fields.word(None, "Another answer. The difference of the two logits is then explained.", "T")
    instead: str | list[Any] | None = fields.text(
        None, "A text of as many tokens to compare with. Without it, factors are removed, and not swapped.", 2000, True
    )
    chat: bool = fields.switch(False, "Give the texts to a chat model as the user's message.")
    start_token: bool = fields.start_token()
    examples: fields.Files | None = fields.files(
        None, "In place of a text: a table with the column text, and optionally pair, instead, target and against."
    )
    max_examples: int = fields.count(400, "Of more examples than this, a seeded sample is taken.", 8)
    seed: int = fields.seed("The seed of that sample, of its split, and of the random factors.", is_served=False)
    layers: list[int] | None = fields.layers("The layers; for `examples`, those to choose one from. By default, all.")
    n: int = fields.n(15, "How many of the largest parts to check and show, besides those in the graph.", 10_000, 200)
    other_model: ModelSource | None = fields.other_model(
        None, "A model that was fine-tuned from the run's, such as a classifier, to explain in its place."
    )
    out: fields.Files | None = fields.out(
        "Also write a page (.html); or the graph alone (.svg); or for `examples` the curve (.png, .svg, .pdf)."
    )
    overwrite: bool = fields.overwrite()
    reading: dict[str, Any] = fields.reading(TABLE_READING)

    def __post_init__(self) -> None:
        if (self.text is None) == (self.examples is None):
            raise FactorizeError(f"Give either a text to explain, or a file of them with {option('examples')}.")
        changed = [name for name in (*_OF_A_TEXT, *_OF_EXAMPLES) if getattr(self, name) != getattr(type(self), name)]
        if stray := [name for name in (*changed, *self.reading) if (name in _OF_A_TEXT) == (self.text is None)]:
            other = "a single text. A table has columns for that" if self.examples else f"{option('examples')} alone"
            raise FactorizeError(f"{option(stray[0])} goes with {other}.")


def _source(session: Session, request: AttributeRequest) -> ModelSource:
    """Return the source of the model to explain, with the head that it was saved with."""
    return (request.other_model or session.source).with_own_head(session.folder)


def _load(session: Session, request: AttributeRequest) -> tuple["Predictor", TextCoder]:
    from factorize.model.predictor import Predictor

    with session.loading():
        source = _source(session, request)
        model = (source.load_relative if request.other_model else source.load_for)(session.folder)
    return Predictor(model), session.coder_for(model).for_typed_text(request.start_token)


def _of_text(session: Session, request: AttributeRequest, layers: list[int], report: Report) -> Attribution:
    from factorize.questions.attribute.cases import Asked, make_case
    from factorize.questions.attribute.one_text import attribute_text

    text, instead = (
        as_chat(own) if request.chat and own is not None else own for own in (request.text, request.instead)
    )
    predictor, coder = _load(session, request)
    case = make_case(predictor, coder.cutter, Asked(text or "", instead, request.target, request.against, request.pair))
    summary = session.folder.stage("train").summary
    usual = {own.layer: own.l0 for own in summary.held_out.layers if own.l0} if summary else {}
    found = attribute_text(
        predictor, coder, case, layers, request.n, partial(name_with_effect, session.reader), usual, report
    )
    return replace(found, factors=DisplayedList(found.factors))


def _of_examples(session: Session, request: AttributeRequest, layers: list[int], report: Report) -> Circuit:
    from factorize.questions.attribute.cases import read_asked, split_cases
    from factorize.questions.attribute.circuit import CircuitSearch

    if len(files := find_files(request.examples or [])) != 1:
        raise FactorizeError(f"Give the examples as one file; got {len(files)}.")
    asked = read_asked(files[0], Settings(**request.reading))
    predictor, coder = _load(session, request)
    ranking, held_out, left_out = split_cases(predictor, coder.cutter, asked, request.max_examples, request.seed)
    for cause, count in left_out.items():
        warn(f"Left out {count:,} example(s) with {cause}.")
    search = CircuitSearch(predictor, coder, report)
    found = search.find(ranking, held_out, layers, request.seed, partial(name_with_effect, session.reader))
    through = f", through {Path(predictor.model.name).name}" * (request.other_model is not None)
    lists: dict[str, Any] = {"factors": DisplayedList(found.factors), "curve": DisplayedList(found.curve)}
    return replace(found, examples=files[0].name + through, left_out=left_out, **lists)


def _answer(session: Session, request: AttributeRequest, report: Report) -> Attribution | Circuit:
    layers = sorted(session.layers(request.layers))
    return (_of_examples if request.examples else _of_text)(session, request, layers, report)


ATTRIBUTE = Question(
    "attribute",
    AttributeRequest,
    _answer,
    Route(gives=Attribution),
    kept=CIRCUITS,
    kept_route="circuits",
    depends_on=lambda session, request: _source(session, request).fingerprint(),
    renamed=with_present_names,
    needs_tokens="`attribute` follows a prediction through the states of tokens",
)
