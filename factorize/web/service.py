"""The run that is served, and the public routes that look it up or label it."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from factorize.api.run import Run
from factorize.config import PathLike
from factorize.errors import FactorizeError
from factorize.explorer.browsing import warm_up
from factorize.factors.contexts import Context
from factorize.factors.factor import Factor
from factorize.factors.family import Family
from factorize.factors.info import RunInfo
from factorize.factors.labels import Label
from factorize.questions.browse.distribution import shade
from factorize.questions.neighbors.question import Neighbors, NeighborsRequest
from factorize.session import Session
from factorize.store.folder import Folder
from factorize.version import __version__
from factorize.web import shapes
from factorize.web.downloads import Exports
from factorize.web.queues import WorkQueue, answer
from factorize.web.shapes import Layer, Limit, Offset, Page, page_of, problems

_NO_FACTOR = problems(http_404="There is no such factor.")
_BUSY = problems(http_429="The queue is full. `Retry-After` says when to try again.")
NO_MODEL = _BUSY | problems(http_503="The model cannot be loaded.")
_FILE = {
    200: {"content": {"application/octet-stream": {}}, "description": "The file; for a format that is a folder, a zip."}
}


class Served:
    """The run that is served, and the queues in which slow work on it waits."""

    def __init__(self, run: PathLike, read_only: bool) -> None:
        (opened := Session.of(run)).refresh()
        self.session = Session(Folder(opened.folder.path, read_only, opened.folder.name), opened.source)
        self.session.folder.require("encode")
        self.run, self._is_warm = Run(self.session), False
        self.model, self.slow = WorkQueue("model", capacity=16), WorkQueue("export", capacity=4)
        self.exports = Exports()

    def warm_up(self) -> None:
        self._is_warm = self.guarded(lambda: warm_up(self.session))

    def guarded(self, work: Callable[[], Any]) -> Any:
        with self.session.one_run():
            return work()

    def now(self, work: Callable[[], Any]) -> Response:
        """Do some work on the calling thread, and return its result as JSON."""
        return answer(partial(self.guarded, work))

    async def look_up(self, work: Callable[[], Any]) -> Response:
        """Do a millisecond's work in the event loop. On a thread, the wait for the GIL would take five times that."""
        return self.now(work) if self._is_warm else await run_in_threadpool(self.now, work)

    async def on_model(self, request: Request, work: Callable[[], Any]) -> Response:
        return await self.model.answer(request, partial(self.guarded, work))

    async def download(self, request: Request, format: str, **chosen: Any) -> Response:
        write = partial(self.run.export, format, **chosen)
        return await self.slow.answer(request, partial(self.exports.download, f"factors.{format}", write))

    def known(self, factor: int) -> int:
        if factor not in range(count := self.session.reader.factors):
            raise HTTPException(404, f"There is no factor {factor}: this run has 0 to {count - 1}.")
        return factor

    def require_writable(self) -> None:
        if not self.session.folder.is_writable():
            raise HTTPException(403, "This run is served read-only, so its labels and answers cannot change.")


def _context_page(
    served: Served, factor: int, layer: int | None, offset: int, limit: int, shaded: bool, **sample: Any
) -> Page:
    """Return one page of a factor's top contexts; or, with `between` and `seed`, a sample of a band."""
    session, (factor, layer) = served.session, served.session.at(factor, layer)
    if sample and offset:
        raise FactorizeError("A sample has no pages, so `offset` cannot go with `between`. Give another `seed`.")
    count = limit if sample else min(offset + limit, session.folder.settings("encode").contexts)
    found = served.run.top_contexts(factor, layer, count, **sample)[offset:]
    total = len(found) if sample else int((session.reader.top_list(layer).tokens[factor] >= 0).sum())
    return Page([*shade(session.reader, found)] if shaded else found, total, offset, limit)


def reading_routes(served: Served) -> APIRouter:
    router, opened = APIRouter(), served.run

    @router.get("/health", response_model=shapes.Health)
    async def health() -> Response:
        """This route answers without delay, whatever else is going on."""
        has_model, read_only = served.session.source.is_loaded, not served.session.folder.is_writable()
        return answer(lambda: shapes.Health("ok", __version__, has_model, served.model.jobs, read_only))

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
        """The factors in order of number; or those with `word` among their top contexts, strongest first."""
        if level is None and word is None and tier is None:
            numbers = range(served.session.reader.factors)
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
        between: Annotated[list[float] | None, Query(description="Twice, for the two ends of a band.")] = None,
        seed: Annotated[int, Query(ge=0, description="It fixes the sample that `between` draws.")] = 0,
    ) -> Response:
        """The contexts, best first. If `shaded`, each also has `fired`: every token's span and activation."""
        work = partial(_context_page, served, served.known(id), layer, offset, limit, shaded)
        if between:
            return await run_in_threadpool(served.now, partial(work, between=between, seed=seed))
        return await served.look_up(work)

    @router.get("/factors/{id}/neighbors", response_model=Neighbors, responses=_NO_FACTOR | NO_MODEL)
    async def neighbors(
        request: Request,
        id: int,
        layer: Layer = None,
        n: Annotated[int, Query(ge=1, le=1000)] = NeighborsRequest.n,
        vocabulary: Annotated[bool, Query(description="The words that it promotes, which need the model.")] = False,
    ) -> Response:
        work = partial(opened.neighbors, served.known(id), layer=layer, n=n, vocabulary=vocabulary)
        return await (served.on_model(request, work) if vocabulary else run_in_threadpool(answer, work))

    @router.get("/export", response_class=Response, responses=_BUSY | _FILE)
    async def export(
        request: Request,
        format: shapes.ExportFormat,
        factor: Annotated[list[int] | None, Query()] = None,
        layer: Annotated[list[int] | None, Query()] = None,
        n: Annotated[int | None, Query(ge=1, le=10**6, description="Contexts for each factor and layer.")] = None,
    ) -> Response:
        return await served.download(request, format, factors=factor, layers=layer, n=n)

    return router


def label_routes(served: Served) -> APIRouter:
    router = APIRouter()

    @router.get("/labels", response_model=Page[Label])
    def labels(offset: Offset = 0, limit: Limit = 100) -> Response:
        return answer(lambda: page_of(served.run.labels(), offset, limit))

    @router.put("/factors/{id}/label", response_model=Label, responses=_NO_FACTOR)
    def set_label(id: int, body: shapes.NewLabel) -> Response:
        """An empty label removes it. A warning gives the one that is replaced."""
        served.require_writable()
        return answer(lambda: served.run.label(served.known(id), body.label))

    @router.delete("/factors/{id}/label", response_model=Label, responses=_NO_FACTOR)
    def remove_label(id: int) -> Response:
        served.require_writable()
        return answer(lambda: served.run.label(served.known(id), None))

    return router
