"""The explorer's files, and the routes that only its pages use. These may change between releases."""

import inspect
from base64 import b64decode
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import Json, create_model

from factorize.errors import FactorizeError
from factorize.explorer import browsing, typed_text
from factorize.explorer.assets import assets, page, script
from factorize.explorer.given_table import ACTIONS, answer_about
from factorize.questions.answers import damaged_answers, find_answer, kept_answers
from factorize.questions.asking import ask
from factorize.questions.browse.atom_map import atom_map
from factorize.questions.browse.distribution import distribution
from factorize.questions.question import Question, all_questions
from factorize.questions.study.attention.writers import stored_writers
from factorize.web.guard import ADD_SLASH
from factorize.web.questions import arguments_in, body_model
from factorize.web.service import Served
from factorize.web.shapes import TABLE_PATH, Body, ExportFormat, Text

_TYPES = {"explorer.js": "text/javascript", "style.css": "text/css", "icon.svg": "image/svg+xml"}
# Every address is relative, so the page works under any prefix.
_HEAD = f"""<script>{ADD_SLASH}</script>
<link rel="icon" href="explorer/icon.svg">
<link rel="stylesheet" href="explorer/style.css">
<script type="module" src="explorer/explorer.js"></script>"""
_SAMPLES = 4


def _numbers_in(bits: str) -> list[int]:
    try:
        return np.flatnonzero(np.unpackbits(np.frombuffer(b64decode(bits, validate=True), np.uint8))).tolist()
    except ValueError:
        raise FactorizeError("This link to an export is damaged. Take it from the table of factors again.") from None


def _add_page_route(router: APIRouter, served: Served, question: Question) -> None:
    """Add a route that answers a question with its page."""
    body_type = body_model(question)

    @router.post(f"/explorer/page/{question.name}")
    async def page_of_answer(request: Request, body: body_type) -> Response:  # type: ignore[valid-type]
        answer = partial(ask, question, served.session, arguments_in(question, body), served.model.report)
        return await served.on_model(request, lambda: question.views.answer_page(answer(), True))


def _add_model_route(router: APIRouter, served: Served, work: Callable[..., Any]) -> None:
    """Add the route of a function that needs the model. Its body has the function's parameters after the session."""
    _, *parameters = inspect.signature(work).parameters.values()
    fields: dict[str, Any] = {own.name: Text if own.annotation is str else own.annotation for own in parameters}
    body_type = create_model(work.__name__, __base__=Body, **fields)

    @router.post(f"/explorer/{work.__name__}")
    async def endpoint(request: Request, body: body_type) -> Response:  # type: ignore[valid-type]
        return await served.on_model(request, partial(work, served.session, **vars(body)))


def explorer_routes(served: Served) -> APIRouter:
    router, session = APIRouter(include_in_schema=False), served.session
    for question in all_questions():
        if question.route and question.kept:
            _add_page_route(router, served, question)
    of_a_text = typed_text.tokens, typed_text.nearest, typed_text.attention, typed_text.steer, typed_text.reply
    for work in (*of_a_text, browsing.weights, browsing.writers):
        _add_model_route(router, served, work)

    @router.get("/")
    async def index() -> Response:
        return HTMLResponse(page(_HEAD))

    @router.get("/explorer/about")
    def about() -> Response:
        return served.now(lambda: {**browsing.about(session.reader), "writable": session.folder.is_writable()})

    @router.get("/explorer/overview")
    def first_page() -> Response:
        return served.now(lambda: browsing.overview(session.reader))

    @router.get("/explorer/distribution")
    def histogram(factor: int, layer: int) -> Response:
        return served.now(lambda: distribution(session.reader, *session.at(factor, layer), _SAMPLES))

    @router.get("/explorer/words")
    def with_words(words: Annotated[str, Query(max_length=1000)]) -> Response:
        return served.now(lambda: browsing.phrase_factors(session.reader, words) if session.folder.has("text") else [])

    @router.get("/explorer/export")
    async def export(request: Request, format: ExportFormat, bits: str, n: int | None = None) -> Response:
        return await served.download(request, format, factors=_numbers_in(bits), n=n)

    @router.get("/explorer/abilities")
    async def abilities(request: Request) -> Response:
        return await served.on_model(request, partial(typed_text.abilities, session))

    @router.get("/explorer/answers")
    def answers(of_studies: bool = False) -> Response:
        return served.now(lambda: browsing.answer_cards(kept_answers(session), damaged_answers(session), of_studies))

    @router.get("/explorer/answer")
    def answer_page(name: str) -> Response:
        return served.now(lambda: find_answer(session, name).page())

    @router.post(TABLE_PATH)
    async def given_table(request: Request, action: str, name: str, options: Annotated[Json, Query()]) -> Response:
        if action not in ACTIONS or not isinstance(options, dict):
            raise HTTPException(404)
        given = session, action, name, await request.body(), options, served.model.report
        return await served.on_model(request, partial(answer_about, *given))

    @router.get("/explorer/map")
    async def points(request: Request) -> Response:
        return await served.slow.answer(request, partial(served.guarded, lambda: atom_map(session.reader)))

    @router.get("/explorer/writers")
    def known_writers(factor: int, layer: int) -> Response:
        factor, layer = session.at(factor, layer)
        return served.now(lambda: {"stored": stored_writers(session.folder, layer).read().get(factor)})

    @router.post("/explorer/evaluate")
    async def evaluate(request: Request) -> Response:
        return await served.on_model(request, partial(served.run.evaluate, loss_tokens=0))

    @router.get("/explorer/{name}")
    async def asset(name: str) -> Response:
        if name not in _TYPES:
            raise HTTPException(404)
        return Response(assets().get(name) or script(), media_type=_TYPES[name])

    return router
