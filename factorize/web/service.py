"""The public routes. Each answers with what the command of its name prints under --json."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from factorize.explorer.browsing import BrowsedRun
from factorize.factors.contexts import Context
from factorize.factors.factor import Factor
from factorize.factors.family import Family
from factorize.factors.info import RunInfo
from factorize.factors.labels import Label
from factorize.questions.attribute.result import Attribution, Circuit
from factorize.questions.diff.result import ModelDifference
from factorize.questions.explain.explanation import Explanation
from factorize.questions.find.result import FoundFactor
from factorize.questions.inspect.inspection import InspectedToken
from factorize.questions.neighbors.nearest import Neighbors
from factorize.questions.relate.result import Relation
from factorize.questions.search.matches import Match
from factorize.questions.steer.steering import Steering
from factorize.version import __version__
from factorize.web import shapes
from factorize.web.downloads import Download
from factorize.web.queues import WorkQueue, answer
from factorize.web.shapes import Layer, Limit, Offset, Page, page_of, problems

_NO_FACTOR = problems(http_404="There is no such factor.")
_BUSY = problems(http_429="The queue is full. `Retry-After` says when to try again.")
_NO_MODEL = _BUSY | problems(http_503="The model cannot be loaded.")
_FILE = {
    200: {"content": {"application/octet-stream": {}}, "description": "The file; for a format that is a folder, a zip."}
}


@dataclass(frozen=True)
class Served:
    run: BrowsedRun
    model: WorkQueue = field(default_factory=lambda: WorkQueue("model", room=16))
    slow: WorkQueue = field(default_factory=lambda: WorkQueue("export", room=4))

    def known(self, factor: int) -> int:
        if not 0 <= factor < self.run.factor_count:
            raise HTTPException(404, f"There is no factor {factor}: this run has 0 to {self.run.factor_count - 1}.")
        return factor

    async def look_up(self, work: Callable[[], object]) -> Response:
        """A millisecond's work is done on the spot. On threads, fighting over the GIL would take five times that."""
        return answer(work) if self.run.is_warm else await run_in_threadpool(answer, work)

    def writable(self) -> BrowsedRun:
        if not self.run.is_writable:
            raise HTTPException(403, "This run is served read-only, so its labels cannot change.")
        return self.run


def reading_routes(served: Served) -> APIRouter:
    router, opened = APIRouter(), served.run

    @router.get("/health", response_model=shapes.Health)
    async def health() -> Response:
        """Answers at once, whatever else is going on."""
        found = shapes.Health("ok", __version__, opened.has_model, served.model.jobs, not opened.is_writable)
        return answer(lambda: found)

    @router.get("/run", response_model=RunInfo)
    def run() -> Response:
        """The model, corpus, quality and stages, as `info` gives them."""
        return answer(opened.info)

    @router.get("/factors", response_model=Page[Factor])
    def factors(
        level: Literal["low", "mid-high", "mid", "high"] | None = None,
        word: Annotated[str | None, Query(max_length=1000)] = None,
        tier: Annotated[int | None, Query(ge=0)] = None,
        offset: Offset = 0,
        limit: Limit = 100,
    ) -> Response:
        """In order of number; or those with `word` among their top contexts, strongest first."""
        if level is None and word is None and tier is None:
            numbers = range(opened.factor_count)
            return answer(lambda: Page([*map(opened.factor, numbers[offset:][:limit])], len(numbers), offset, limit))
        return answer(lambda: page_of(opened.factors(level, word, tier=tier), offset, limit))

    @router.get("/factors/{id}", response_model=Factor, responses=_NO_FACTOR)
    async def factor(id: int) -> Response:
        return await served.look_up(lambda: opened.factor(served.known(id)))

    @router.get("/factors/{id}/family", response_model=Family, responses=_NO_FACTOR)
    def family(id: int) -> Response:
        """The factor with its parents and its children, as `show` gives them."""
        return answer(lambda: opened.family(served.known(id)))

    @router.get("/factors/{id}/contexts", response_model=Page[Context], responses=_NO_FACTOR)
    async def contexts(
        id: int,
        layer: Layer = None,
        offset: Offset = 0,
        limit: Limit = 10,
        shaded: bool = False,
        between: Annotated[list[float] | None, Query(description="Twice, as for `top --between`.")] = None,
        seed: Annotated[int, Query(ge=0, description="It fixes the sample that `between` draws.")] = 0,
    ) -> Response:
        """Best first. If `shaded`, each also has `fired`: `start`, `end` and `activation` of every token that does."""
        if between:
            sample = partial(opened.band_page, served.known(id), layer, between, seed, offset, limit, shaded)
            return await run_in_threadpool(answer, lambda: Page(*sample(), offset, limit))
        work = partial(opened.context_page, served.known(id), layer, offset, limit, shaded)
        return await served.look_up(lambda: Page(*work(), offset, limit))

    @router.get("/findings", response_model=Page[Relation])
    def findings(offset: Offset = 0, limit: Limit = 100) -> Response:
        """The answers of `relate` that the run keeps."""
        return answer(lambda: page_of(opened.relations(), offset, limit))

    @router.get("/circuits", response_model=Page[Circuit])
    def circuits(offset: Offset = 0, limit: Limit = 100) -> Response:
        """The answers of `attribute --examples` that the run keeps."""
        return answer(lambda: page_of(opened.circuits(), offset, limit))

    @router.get("/differences", response_model=Page[ModelDifference])
    def differences(offset: Offset = 0, limit: Limit = 100) -> Response:
        """The answers of `diff` that the run keeps."""
        return answer(lambda: page_of(opened.differences(), offset, limit))

    @router.get("/export", response_class=Response, responses=_BUSY | _FILE)
    async def export(
        request: Request,
        format: shapes.ExportFormat,
        factor: Annotated[list[int] | None, Query()] = None,
        layer: Annotated[list[int] | None, Query()] = None,
        n: Annotated[int | None, Query(ge=1, le=10**6, description="Contexts for each factor and layer.")] = None,
    ) -> Response:
        write = partial(opened.export, format, factors=factor, layers=layer, n=n)
        return await served.slow.answer(request, partial(Download, f"factors.{format}", write))

    return router


def label_routes(served: Served) -> APIRouter:
    router = APIRouter()

    @router.get("/labels", response_model=Page[Label])
    def labels(offset: Offset = 0, limit: Limit = 100) -> Response:
        return answer(lambda: page_of(served.run.labels(), offset, limit))

    @router.put("/factors/{id}/label", response_model=Label, responses=_NO_FACTOR)
    def set_label(id: int, body: shapes.NewLabel) -> Response:
        """An empty label removes it. A warning gives the one that is replaced."""
        return answer(lambda: served.writable().label(served.known(id), body.label))

    @router.delete("/factors/{id}/label", response_model=Label, responses=_NO_FACTOR)
    def remove_label(id: int) -> Response:
        return answer(lambda: served.writable().label(served.known(id), None))

    return router


def model_routes(served: Served) -> APIRouter:
    router, run, model = APIRouter(responses=_NO_MODEL), served.run, served.model

    async def ask(request: Request, needs_model: bool, work: Callable[[], object]) -> Response:
        return await (model.answer(request, work) if needs_model else run_in_threadpool(answer, work))

    @router.post("/search", response_model=Page[Match])
    async def search(request: Request, body: shapes.Search, offset: Offset = 0, limit: Limit = 1000) -> Response:
        """The contexts nearest a token of `text`; or, without the model, those that fire all of `factors`."""
        work = partial(run.search, **vars(body))
        return await ask(request, body.factors is None, lambda: page_of(work(), offset, limit))

    @router.post("/find", response_model=Page[FoundFactor])
    async def find(request: Request, body: shapes.Find, offset: Offset = 0, limit: Limit = 1000) -> Response:
        """Factors by meaning: from a `query` in plain words, from texts that they fire on or not, or from both."""
        return await model.answer(request, lambda: page_of(run.find(**vars(body)), offset, limit))

    @router.post("/inspect", response_model=Page[InspectedToken])
    async def inspect(request: Request, body: shapes.Inspect, offset: Offset = 0, limit: Limit = 2000) -> Response:
        """Each token at each layer, with all the factors that fire on it."""
        texts = [body.text or ""] if body.texts is None else body.texts
        work = partial(run.inspect_with_notes, texts, body.word, occurrence=body.occurrence, layer=body.layer)
        return await model.answer(request, lambda: page_of(work(), offset, limit))

    @router.post("/explain", response_model=Explanation)
    async def explain(request: Request, body: shapes.Explain) -> Response:
        """How much of a factor's activation on one token is owed to each of the others."""
        return await model.answer(request, partial(run.explain, **vars(body)))

    @router.post("/steer", response_model=Steering)
    async def steer(request: Request, body: shapes.Steer) -> Response:
        """How the prediction moves when the factor's activations become `scale * activation + add`."""
        return await model.answer(request, partial(run.steer, **vars(body)))

    @router.post("/attribute", response_model=Attribution)
    async def attribute(request: Request, body: shapes.Attribute) -> Response:
        """Each factor's part in a prediction, at each token and layer."""
        return await model.answer(request, partial(run.attribute, **vars(body)))

    @router.post("/relate", response_model=Relation)
    async def relate(request: Request, body: shapes.Relate) -> Response:
        """Which factors go with a column of a small table. Nothing of the table is kept."""
        options = {name: value for name, value in vars(body).items() if name != "rows"}
        return await model.answer(request, partial(run.relate, iter(body.rows), keep=False, **options))

    @router.get("/factors/{id}/neighbors", response_model=Neighbors, responses=_NO_FACTOR)
    async def neighbors(
        request: Request,
        id: int,
        layer: Layer = None,
        n: Annotated[int, Query(ge=1, le=1000)] = 10,
        vocabulary: Annotated[bool, Query(description="The words that it promotes, which need the model.")] = False,
    ) -> Response:
        work = partial(run.neighbors, served.known(id), layer=layer, n=n, vocabulary=vocabulary)
        return await ask(request, vocabulary, work)

    return router
