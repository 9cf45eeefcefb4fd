"""The application: its routes, what stands before them, and how errors reach the client."""

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp

from factorize.errors import FactorizeError, ModelError, RunChangedError
from factorize.questions.answers import NoAnswerError
from factorize.version import __version__
from factorize.web.explorer import explorer_routes
from factorize.web.guard import Access, Guard
from factorize.web.questions import question_routes
from factorize.web.queues import WARNINGS, as_json
from factorize.web.service import Served, label_routes, reading_routes
from factorize.web.shapes import MOST_BYTES, Problem, problems

API = "/api/v1"
_ABOUT = (
    "One run's factors. Offsets count Unicode code points. Warnings come as a JSON list in the header "
    f"`{WARNINGS}`. A body over {MOST_BYTES:,} bytes gets 413."
)
_REFUSALS = problems(
    http_400="The Host is not allowed, or the body cannot be read.",
    http_401="The service has a token, and `Authorization: Bearer` does not give it.",
    http_403="The request comes from another site's page, or would change a read-only run.",
    http_409="The folder holds another run than the one that the service was started on.",
    http_422="The request cannot be answered as it stands. `detail` says why.",
)
_REFUSALS["413"] = {"description": "The body is too large. This answer is plain text."}
_STATUSES: dict[type, int] = {ModelError: 503, RunChangedError: 409, NoAnswerError: 404}


async def _mistake(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        # FastAPI's own answer repeats the input, which may be long, or not valid as UTF-8.
        faults = (f"{'.'.join(map(str, fault['loc']))[:100]}: {fault['msg']}" for fault in error.errors()[:5])
        is_json = request.method == "GET" or "json" in request.headers.get("content-type", "")
        error = FactorizeError("; ".join(faults) + ". Send a body as `Content-Type: application/json`." * (not is_json))
    response = as_json(Problem(str(error)))
    response.status_code = _STATUSES.get(type(error), 422)
    return response


async def _refuse_unknown_parameters(request: Request) -> None:
    """Refuse an unknown parameter. A misspelt one would otherwise give the default's answer without a word."""
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    if unknown := [name for name in request.query_params if name not in known]:
        raise FactorizeError(f"This route has no parameter {unknown[0][:40]!r}. It has: {', '.join(known) or 'none'}.")


def make_app(served: Served, access: Access) -> ASGIApp:
    app = FastAPI(
        title="factorize",
        version=__version__,
        description=_ABOUT,
        openapi_url=f"{API}/openapi.json",
        docs_url=None,  # both viewers load their scripts from other sites
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={FactorizeError: _mistake, RequestValidationError: _mistake},
    )
    for routes in (reading_routes, label_routes, question_routes):
        app.include_router(
            routes(served), prefix=API, responses=_REFUSALS, dependencies=[Depends(_refuse_unknown_parameters)]
        )
    app.include_router(explorer_routes(served))

    @app.get("/openapi.json", include_in_schema=False)
    async def where_tools_look() -> Response:
        return RedirectResponse(f"{API[1:]}/openapi.json")

    app.openapi()  # FastAPI would otherwise prepare each route while its first request waits
    return Guard(RequestBodyLimitMiddleware(app, MOST_BYTES), access)
