"""The application with its routes and guards, and the server that runs it."""

import errno
import os
import secrets
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from factorize.arguments import check_count, check_strings
from factorize.config import PathLike
from factorize.docstrings import documented
from factorize.errors import FactorizeError, ModelError, RunChangedError, naming_flags, option
from factorize.progress import Progress, Report
from factorize.questions.answers import NoAnswerError
from factorize.signals import cleanup_on_stop
from factorize.version import __version__
from factorize.web.explorer import explorer_routes
from factorize.web.guard import Access, Guard
from factorize.web.questions import question_routes
from factorize.web.queues import WARNINGS, as_json
from factorize.web.service import Served, label_routes, reading_routes
from factorize.web.shapes import MOST_BYTES, MOST_TABLE_BYTES, TABLE_PATH, Problem, problems

API = "/api/v1"
TOKEN_VARIABLE = "FACTORIZE_TOKEN"
_ABOUT = (
    "One run's factors. Offsets count Unicode code points. Warnings come as a JSON list in the header "
    f"`{WARNINGS}`. A body over {MOST_BYTES:,} bytes gets 413."
)
_REFUSALS = problems(
    http_400="The Host is not allowed, or the body cannot be read.",
    http_401="`Authorization: Bearer` does not give the service's token.",
    http_403="The request comes from another site's page, or would change a read-only run.",
    http_409="The folder holds another run than the one that the service was started on.",
    http_422="The request cannot be answered as it stands. `detail` says why.",
)
_REFUSALS["413"] = {"description": "The body is too large. This answer is plain text."}
_STATUSES: dict[type, int] = {ModelError: 503, RunChangedError: 409, NoAnswerError: 404}
# Each time that a request lets go of the GIL, it waits this long for a busy thread to give it back. Python's 5 ms
# would make browsing crawl while the model's libraries are imported.
_SWITCH_SECONDS = 0.0002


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

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        most = MOST_TABLE_BYTES if scope.get("path") == access.root_path + TABLE_PATH else MOST_BYTES
        await RequestBodyLimitMiddleware(app, most)(scope, receive, send)

    return Guard(limited, access)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cure = f"Check {option('host')} and {option('port')}."
        cure = f"Give another {option('port')}, or 0 for any." if error.errno == errno.EADDRINUSE else cure
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address is known"
        raise FactorizeError(f"Cannot listen on {host} port {port}: {cause}. {cure}") from None
    # asyncio sets this only on sockets of its own making. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def make_server(served: Served, access: Access) -> uvicorn.Server:
    quiet = {"log_config": None, "log_level": "warning", "access_log": False, "server_header": False}
    config = uvicorn.Config(make_app(served, access), ws="none", timeout_graceful_shutdown=5, **quiet)  # type: ignore[arg-type]
    return uvicorn.Server(config)


def _address(listener: socket.socket, access: Access) -> str:
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}{quote(access.root_path)}/"


def _print_address(ready: Progress) -> None:
    print(f"Serving at {ready.message}", file=sys.stderr, flush=True)


@documented(
    "The call returns only when the service has stopped.",
    'factorize.serve("runs/bert", port=8000)  # doctest: +SKIP',
    host="The address to listen on. By default, only this machine can connect.",
    port="The address to listen on. By default, only this machine can connect.",
    token=f"The secret that every request must carry. By default it is that in the variable {TOKEN_VARIABLE}, or else "
    "a new one, which the address then holds.",
    no_token="Whether every user of this machine may connect, with no token. It is for loopback alone.",
    read_only="Whether changes to the run, such as labels, are refused.",
    root_path="The prefix under which a proxy shows the service.",
    allow_host="Further names by which browsers may reach the service.",
    progress="It is called with a message that has the address, once the service is ready. Without it, the address is "
    "printed.",
)
def serve(
    run: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    no_token: bool = False,
    read_only: bool = False,
    root_path: str = "",
    allow_host: str | Iterable[str] = (),
    progress: Report | None = None,
) -> None:
    """Serve a run's explorer and its HTTP routes, until the process is interrupted."""
    check_strings(host=host, token=token, root_path=root_path)
    if no_token and token is not None:
        raise FactorizeError(f"Give {option('token')} or {option('no_token', True)}, not both.")
    own = None if no_token else (os.environ.get(TOKEN_VARIABLE) or None) if token is None else token
    new = secrets.token_hex(24) if own is None and not no_token else None
    access = Access.of(host, new or own, [allow_host] if isinstance(allow_host, str) else allow_host, root_path)
    served, switch = Served(run, read_only), sys.getswitchinterval()
    with listen(host, check_count(port, "port", 0, 65535)) as listener, suppress(KeyboardInterrupt):
        served.warm_up()
        server = make_server(served, access)
        # A browser sends nobody what follows the #. A token that the user chose is not shown, since it may be reused.
        (progress or _print_address)(
            Progress("serve", message=_address(listener, access) + f"#token={new}" * bool(new))
        )
        sys.setswitchinterval(_SWITCH_SECONDS)
        with cleanup_on_stop(), naming_flags(None):  # a client has no flags
            try:
                server.run([listener])
            finally:
                served.exports.stop()
                sys.setswitchinterval(switch)
