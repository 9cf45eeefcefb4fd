"""The request of `explain`."""

from typing import Any

from factorize.arguments import find_position
from factorize.errors import FactorizeError, option
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.explain.explanation import WEIGHTS, Explanation, explain_unit, explain_word
from factorize.questions.explain.methods import DEFAULT_METHOD, SAMPLES, Method
from factorize.questions.question import Question
from factorize.session import Session


def method_field(**about: Any) -> Any:
    return fields.choice(
        DEFAULT_METHOD,
        tuple(SAMPLES),
        "How tokens are weighed: shortlist is quick, lime is the paper's, occlusion takes out each token once, and "
        "gradient integrates.",
        **about,
    )


def choose_method(name: str = DEFAULT_METHOD, samples: int | None = None, seed: int = 0) -> Method:
    if samples is not None and SAMPLES[name] is None:
        raise FactorizeError(f"The method {name!r} takes out each token once, so it takes no {option('samples')}.")
    if seed and name != "lime":
        raise FactorizeError(f"The method {name!r} draws nothing at random, so it takes no {option('seed')}.")
    return Method(name, samples or SAMPLES[name], seed)


class ExplainRequest(fields.AtToken):
    """Weigh each token of a text by how much it makes a factor fire on one word; or on a whole sentence or passage."""

    factor: int = fields.factor()
    text: str = fields.text(fields.REQUIRED, "A text that holds the word.", is_argument=True)
    layer: int | None = fields.layer()
    method: str = method_field()
    samples: int | None = fields.whole(
        None, "How many tokens, texts or steps the method tries. Each method has its own default.", 2, 100_000, 1000
    )
    seed: int = fields.seed("The seed of the texts that lime tries.")
    start_token: bool = fields.start_token()


def _answer(session: Session, request: ExplainRequest, _: Report) -> Explanation:
    method = choose_method(request.method, request.samples, request.seed)
    if session.folder.unit != "token":
        is_whole = request.word is None and request.position is None
        place = None if is_whole else find_position(request.text, request.word, request.occurrence, request.position)
        units = session.any_coder().for_typed_text(request.start_token)
        return explain_unit(
            session.reader, units, *session.at(request.factor, request.layer), request.text, place, method
        )
    position = find_position(request.text, request.word, request.occurrence, request.position)
    (factor, layer), coder = (
        session.at(request.factor, request.layer),
        session.coder().for_typed_text(request.start_token),
    )
    return explain_word(session.reader, coder, factor, layer, request.text, position, method)


EXPLAIN = Question("explain", ExplainRequest, _answer, stores=(WEIGHTS,))
