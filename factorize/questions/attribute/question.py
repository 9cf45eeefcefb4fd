"""The request of `attribute`, for one text or for a file of examples."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from factorize.arguments import as_chat
from factorize.config import TABLE_READING, Settings
from factorize.corpus.files import find_files
from factorize.display import DisplayedList
from factorize.errors import FactorizeError, collecting_warnings, option, warn, wrong_value
from factorize.factors.factor import name_with_effect
from factorize.model.source import ModelSource
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.attribute.result import CIRCUITS, GRAPHS, Attribution, Circuit, with_names
from factorize.questions.question import Question, Route
from factorize.session import Session

_OF_A_TEXT, _OF_EXAMPLES = (
    ("chat", "output", "occurrence", "nodes"),
    ("max_examples", "seed", "bad_sentence", "reading"),
)
_COLUMNS = ("instead", "target", "against", "pair", "word", "bad_sentence")  # With `examples`, these name columns.
_OF_TOKENS = ("target", "against", "instead", "word", "chat", "output", "nodes", "start_token", "other_model")
_NEEDS_TOKENS = "This follows an output through the states of tokens"


def _check_function(value: Any, name: str, _: Session) -> Any:
    if not callable(value):
        raise wrong_value(name, "a function, as in lambda logits: logits[3] - logits[5]", value)
    return value


class AttributeRequest(fields.Request):
    """Find the factors, heads and feed-forward blocks behind an output, and check the leading ones by swapping them."""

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
        "A word, several words, or a label. By default, the model's own answer. Write ' ing' for the token that "
        "starts with a space, or '##ing' for the one that does not.",
        "T",
    )
    against: str | None = fields.word(None, "Another answer, whose log-probability is subtracted.", "T")
    instead: str | list[Any] | None = fields.text(
        None, "A text to compare with. Without it, factors are removed, and not swapped.", 2000, True
    )
    pair: str | None = fields.text(
        None, "A second text. A reranker reads both. For a sentence model, their cosine is explained.", 2000
    )
    word: str | None = fields.word(None, "For a model that labels tokens: the word whose label is explained.")
    occurrence: int = fields.whole(1, "Which use of that word is meant, counted from 1.", needs="word")
    output: Any = fields.declare(
        None,
        "In place of a target: a function that makes one number of the logits at the place of the prediction, or of a "
        "sentence model's embedding. It gets a tensor with one axis. Such an answer is not kept.",
        _check_function,
        None,
    )
    chat: bool = fields.switch(False, "Give the texts to a chat model as the user's message.")
    start_token: bool = fields.start_token()
    examples: fields.Files | None = fields.files(
        None,
        "In place of a text: a table with the column text, and optionally pair, word, instead, target and against. "
        "The options of those names then name other columns.",
    )
    bad_sentence: str | None = fields.word(
        None, "A column of sentences to compare whole with the texts, as BLiMP has them.", "COLUMN", is_served=False
    )
    max_examples: int = fields.count(400, "Of more examples than this, a seeded sample is taken.", 8)
    seed: int = fields.seed("The seed of that sample, of its split, and of the random factors.", is_served=False)
    layers: list[int] | None = fields.layers("The layers; for `examples`, those to choose one from. By default, all.")
    n: int = fields.n(15, "How many of the largest parts to check and show, besides those in the graph.", 10_000, 200)
    nodes: int = fields.whole(30, "How many heads and feed-forward blocks the graph has.", 1, 1000, 100)
    other_model: ModelSource | None = fields.other_model(
        None, "A model that was fine-tuned from the run's, such as a classifier, to explain in its place."
    )
    out: fields.Files | None = fields.out(
        "Also write a page (.html); or the graph alone (.svg); or for `examples` the curve (.png, .svg, .pdf)."
    )
    overwrite: bool = fields.overwrite()
    keep: bool = fields.switch(
        True,
        "Keep the answer in the run, and return a kept one for the same text.",
        is_served=False,
        shapes_answer=False,
    )
    reading: dict[str, Any] = fields.reading((*TABLE_READING, "text_column"))

    def __post_init__(self) -> None:
        if (self.text is None) == (self.examples is None):
            raise FactorizeError(f"Give either a text to explain, or a file of them with {option('examples')}.")
        if stray := self.changed(_OF_A_TEXT if self.examples else _OF_EXAMPLES):
            other = "a single text" if self.examples else f"{option('examples')} alone"
            raise FactorizeError(f"{option(stray[0])} goes with {other}.")
        for name, others in (("output", ("target", "against")), ("bad_sentence", _COLUMNS[:-1])):
            if getattr(self, name) is not None and (clash := self.changed(others)):
                raise FactorizeError(f"{option(name)} says what to explain, so it cannot go with {option(clash[0])}.")


def _of_units(session: Session, request: AttributeRequest, layers: list[int]) -> Attribution:
    from factorize.questions.attribute.matching import match_units

    if request.pair is None or not isinstance(request.text, str) or request.changed(_OF_TOKENS):
        session.folder.require_tokens(f"{_NEEDS_TOKENS}, unless it is the cosine of a text and a {option('pair')}")
    if len(request.layers or ()) > 1:
        raise FactorizeError("A cosine is of the states at one layer. Give one, or none for the last.")
    return match_units(session.any_coder(), str(request.text), request.pair or "", layers[-1])


def _of_text(session: Session, request: AttributeRequest, layers: list[int], report: Report) -> Attribution:
    from factorize.model.head import has_head
    from factorize.model.predictor import Predictor
    from factorize.questions.attribute.cases import Asked, make_case
    from factorize.questions.attribute.matching import TokenMatch
    from factorize.questions.attribute.one_text import attribute_text

    text, instead = (
        as_chat(own) if request.chat and own is not None else own for own in (request.text, request.instead)
    )
    answers, about = (request.target, request.against), {"occurrence": request.occurrence, "output": request.output}
    asked = Asked(text or "", instead, *answers, request.pair, request.word, **about)
    coder = session.coder_with_head(request.other_model).for_typed_text(request.start_token)
    model, match = coder.model, None
    is_bare = model.classifier is None and not has_head(model) and model.kind.endswith("Model")
    if model.classifier is None and not any(answers) and (request.pair is not None or request.output):
        if (embedder := session.source.sentence_model(model)) or is_bare:
            if request.pair is not None and request.output:
                raise FactorizeError(f"{option('output')} gets one text's embedding, so it takes no {option('pair')}.")
            match = TokenMatch(coder, embedder, asked)
    elif is_bare:
        raise FactorizeError(
            f"{model.name} has no head, and only gives states, as sentence models do. To explain the cosine of two "
            f"embeddings, give a second text as {option('pair')}, and no target."
        )
    predictor = match.predictor if match else Predictor(model)
    case, summary = (
        match.case if match else make_case(predictor, coder.cutter, asked),
        session.folder.stage("train").summary,
    )
    usual = {own.layer: own.l0 for own in summary.held_out.layers if own.l0} if summary else {}
    found = attribute_text(predictor, coder, case, layers, (request.n, request.nodes), usual, report)
    return match.with_shared(found, session.reader.thresholds, report) if match and not request.output else found


def _of_examples(session: Session, request: AttributeRequest, layers: list[int], report: Report) -> Circuit:
    from factorize.model.predictor import Predictor
    from factorize.questions.attribute.circuit import CircuitSearch
    from factorize.questions.attribute.examples import read_examples, split_cases

    session.folder.require_tokens(_NEEDS_TOKENS)
    if len(files := find_files(request.examples or [])) != 1:
        raise FactorizeError(f"Give the examples as one file; got {len(files)}.")
    columns = {role: getattr(request, role) for role in request.changed(_COLUMNS)}
    asked = read_examples(files[0], Settings(**request.reading), columns)
    coder = session.coder_with_head(request.other_model).for_typed_text(request.start_token)
    predictor = Predictor(coder.model)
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
    if request.examples:
        return _of_examples(session, request, layers, report)
    with collecting_warnings() as notes:
        is_of_tokens = session.folder.unit == "token"
        found = _of_text(session, request, layers, report) if is_of_tokens else _of_units(session, request, layers)
    for note in notes:
        warn(note)
    return with_names(replace(found, notes=notes), session.reader)


ATTRIBUTE = Question(
    "attribute",
    AttributeRequest,
    _answer,
    Route(gives=Attribution, fixed={"keep": False}),  # a client's text leaves nothing on the server
    kept=CIRCUITS,
    reused=GRAPHS,
    kept_route="circuits",
    depends_on=lambda session, request: session.model_version(request.other_model),
    renamed=with_names,
)
