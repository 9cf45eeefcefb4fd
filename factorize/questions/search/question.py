"""The request of `search`."""

from dataclasses import dataclass

from factorize.arguments import find_position
from factorize.display import DisplayedList
from factorize.errors import FactorizeError, option
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.fields import AtToken
from factorize.questions.question import Question, Route
from factorize.questions.search.matches import Match, firing_together, near_code
from factorize.session import Session


@dataclass(frozen=True, kw_only=True)
class SearchRequest(AtToken):
    """Find the top contexts that are nearest to a word in a text, or those in which several factors all fire."""

    text: str | None = fields.text(None, "A text that holds the word to search by.", is_argument=True)
    factors: list[int] | None = fields.factors("In place of a text: the factors that must all fire.")
    layer: int | None = fields.layer(
        "The layer. By default the middle one; or, for `factors`, the one where the weakest is nearest its own peak."
    )
    n: int = fields.n(10, "How many contexts to give.")


def _answer(session: Session, request: SearchRequest, _: Report) -> list[Match]:
    reader, text, has_token = session.reader, request.text, (request.word, request.position) != (None, None)
    session.folder.require("index")
    if request.factors and text is None and not has_token:
        return DisplayedList(firing_together(reader, request.factors, request.layer, request.n))
    if request.factors or text is None or not has_token:
        raise FactorizeError(f"A search needs either a text with {option('word')}, or {option('factors')}.")
    position = find_position(text, request.word, request.occurrence, request.position)
    layer = reader.middle_layer if request.layer is None else request.layer
    window, token = (coder := session.coder()).find(text, position)
    return DisplayedList(near_code(reader, coder.code_of(window, token, layer), layer, request.n))


SEARCH = Question("search", SearchRequest, _answer, Route(needs_model=lambda body: body.factors is None))
