"""The explorer's files, and the routes that only its pages use. These may change between releases."""

from base64 import b64decode
from functools import partial
from typing import Annotated

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse

from factorize.errors import FactorizeError
from factorize.explorer.assets import SIGN_IN, assets, page, script
from factorize.web.downloads import Download
from factorize.web.queues import answer
from factorize.web.service import Served
from factorize.web.shapes import Attribute, Body, ExportFormat, Text

_TYPES = {
    "explorer.js": "text/javascript",
    SIGN_IN: "text/javascript",
    "style.css": "text/css",
    "icon.svg": "image/svg+xml",
}
# Every address is relative, so the page works under any prefix.
_HEAD = """<link rel="icon" href="explorer/icon.svg">
<link rel="stylesheet" href="explorer/style.css">
<script type="module" src="explorer/explorer.js"></script>"""
_SAMPLES = 4


class Trace(Body):
    factor: int
    layer: int


class Weigh(Trace):
    token: int


class Attend(Body):
    text: Text
    layer: int


class Near(Attend):
    token: int


class Message(Body):
    text: Text


def _numbers_in(bits: str) -> list[int]:
    try:
        return np.flatnonzero(np.unpackbits(np.frombuffer(b64decode(bits, validate=True), np.uint8))).tolist()
    except ValueError:
        raise FactorizeError("This link to an export is damaged. Take it from the table of factors again.") from None


def explorer_routes(served: Served) -> APIRouter:
    router, run = APIRouter(include_in_schema=False), served.run

    @router.get("/")
    async def index() -> Response:
        return HTMLResponse(page(_HEAD))

    @router.get("/explorer/about")
    def about() -> Response:
        return answer(run.about)

    @router.get("/explorer/overview")
    def overview() -> Response:
        return answer(run.overview)

    @router.get("/explorer/distribution")
    def distribution(factor: int, layer: int) -> Response:
        return answer(partial(run.distribution, factor, layer, _SAMPLES))

    @router.get("/explorer/words")
    def with_words(words: Annotated[str, Query(max_length=1000)]) -> Response:
        return answer(partial(run.with_words, words))

    @router.get("/explorer/export")
    async def export(request: Request, format: ExportFormat, bits: str, n: int | None = None) -> Response:
        write = partial(run.export, format, factors=_numbers_in(bits), n=n)
        return await served.slow.answer(request, partial(Download, f"factors.{format}", write))

    @router.get("/explorer/abilities")
    async def abilities(request: Request) -> Response:
        return await served.model.answer(request, run.abilities)

    @router.post("/explorer/chat")
    async def chat(request: Request, body: Message) -> Response:
        return await served.model.answer(request, lambda: {"text": run.as_chat(body.text)})

    @router.post("/explorer/nearest")
    async def nearest(request: Request, body: Near) -> Response:
        return await served.model.answer(request, partial(run.nearest, **vars(body)))

    @router.get("/explorer/studies")
    def studies() -> Response:
        return answer(run.studies)

    @router.get("/explorer/study")
    def study(name: str) -> Response:
        return answer(partial(run.study_page, name))

    @router.get("/explorer/answers")
    def answers() -> Response:
        return answer(run.answers)

    @router.get("/explorer/answer")
    def answer_page(name: str) -> Response:
        return answer(partial(run.answer_page, name))

    @router.get("/explorer/map")
    async def atom_map(request: Request) -> Response:
        return await served.slow.answer(request, run.atom_map)

    @router.post("/explorer/weights")
    async def weights(request: Request, body: Weigh) -> Response:
        return await served.model.answer(request, partial(run.weights, **vars(body)))

    @router.get("/explorer/writers")
    def stored_writers(factor: int, layer: int) -> Response:
        return answer(lambda: {"stored": run.stored_writers(factor, layer)})

    @router.post("/explorer/writers")
    async def writers(request: Request, body: Trace) -> Response:
        return await served.model.answer(request, partial(run.writers, **vars(body)))

    @router.post("/explorer/attention")
    async def attention(request: Request, body: Attend) -> Response:
        return await served.model.answer(request, partial(run.attention, **vars(body)))

    @router.post("/explorer/attribution")
    async def attribution(request: Request, body: Attribute) -> Response:
        return await served.model.answer(request, partial(run.attribution_page, **vars(body)))

    @router.post("/explorer/evaluate")
    async def evaluate(request: Request) -> Response:
        return await served.model.answer(request, partial(run.evaluate, loss_tokens=0))

    @router.get("/explorer/{name}")
    async def asset(name: str) -> Response:
        if name not in _TYPES:
            raise HTTPException(404)
        return Response(assets().get(name) or script(), media_type=_TYPES[name])

    return router
