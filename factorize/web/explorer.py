"""The explorer's files, and the routes that only its pages use. These may change between releases."""

from functools import partial

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from factorize.views.pages import assets, page, script
from factorize.web.queues import answer
from factorize.web.service import Served
from factorize.web.shapes import Attribute, Body, Text

_TYPES = {"explorer.js": "text/javascript", "style.css": "text/css", "icon.svg": "image/svg+xml"}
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
