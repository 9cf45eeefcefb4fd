"""`search`: the indexed contexts that are near a word in a sentence, or that fire several factors together."""

from typing import Annotated

import numpy as np

from factorize.arguments import find_position
from factorize.errors import FactorizeError, option
from factorize.factors.contexts import Located, locate
from factorize.factors.factor import Activation
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.question import Question, Route
from factorize.session import Session
from factorize.store.reader import Reader


class Match(Located):
    """A context that `Run.search` has found.

    >>> run.search(factors=7)[0].score
    """

    _html = "factorize.questions.search.views:matches_html"

    score: Annotated[float, "The cosine between the context's code and the query's."]
    factors: Annotated[
        list[Activation], "The shared factors, by their part in the score: `factor`, `activation`, `label`."
    ]


def _matches(reader: Reader, layer: int, code: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> list[Match]:
    index, labels, matches = reader.index(layer), reader.labels.read(), []
    for place, theirs, score in zip(
        locate(reader, index.tokens[rows]), index.codes[rows], scores.tolist(), strict=True
    ):
        parts = theirs.data * code[theirs.indices]
        order = np.argsort(-parts, kind="stable")[: np.count_nonzero(parts)]
        entries = zip(theirs.indices[order].tolist(), theirs.data[order].tolist(), strict=True)
        shared = [Activation(factor, activation, labels.get(factor)) for factor, activation in entries]
        matches.append(Match(**place, layer=layer, score=score, factors=shared))
    return matches


def near_code(reader: Reader, code: np.ndarray, layer: int, count: int) -> list[Match]:
    return _matches(reader, layer, code, *reader.index(layer).nearest(code, count))


def firing_together(reader: Reader, factors: list[int], layer: int | None, count: int) -> list[Match]:
    """Find contexts that fire all the factors: by default at the layer where the weakest is nearest its own peak."""
    if layer is None:
        importance = reader.table.importance[factors]
        relative = importance / np.maximum(importance.max(axis=1, keepdims=True), np.finfo(np.float32).tiny)
        layer = reader.layers[int(relative.min(axis=0).argmax())]
    code = np.zeros(reader.factors, np.float32)
    code[factors] = 1
    return _matches(reader, layer, code, *reader.index(layer).firing_all(code, count))


class SearchRequest(fields.AtToken):
    """Find the top contexts that are nearest to a word in a text, or those in which several factors all fire."""

    text: str | None = fields.text(
        None, "A text that holds the word to search by. A run of sentences or passages needs no word.", is_argument=True
    )
    factors: list[int] | None = fields.factors("In place of a text: the factors that must all fire.")
    layer: int | None = fields.layer(
        "The layer. By default the middle one; or, for `factors`, the one where the weakest is nearest its own peak."
    )
    n: int = fields.n(10, "How many contexts to give.")


def _near_text(session: Session, text: str, request: SearchRequest) -> list[Match]:
    """Search by the mean code of a text's sentences or passages."""
    layer, coder = session.reader.middle_layer if request.layer is None else request.layer, session.any_coder()
    if not (windows := coder.windows_of(text)):
        raise FactorizeError("The text is empty. Give one with words in it.")
    return near_code(session.reader, coder.encode(windows, [layer])[layer].mean(axis=0).A1, layer, request.n)


def _answer(session: Session, request: SearchRequest, _: Report) -> list[Match]:
    reader, text, has_token = session.reader, request.text, (request.word, request.position) != (None, None)
    session.folder.require("index")
    if request.factors and text is None and not has_token:
        return firing_together(reader, request.factors, request.layer, request.n)
    if session.folder.unit != "token" and text is not None and not (has_token or request.factors):
        return _near_text(session, text, request)
    if request.factors or text is None or not has_token:
        raise FactorizeError(f"A search needs either a text with {option('word')}, or {option('factors')}.")
    position = find_position(text, request.word, request.occurrence, request.position)
    layer = reader.middle_layer if request.layer is None else request.layer
    window, token = (coder := session.any_coder().for_typed_text()).find(text, position)
    return near_code(reader, coder.code_of(window, token, layer), layer, request.n)


SEARCH = Question("search", SearchRequest, _answer, Route(needs_model=lambda body: body.factors is None))
