"""Serving a run until the process is stopped."""

import errno
import os
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

import uvicorn

from factorize.arguments import check_count, check_strings
from factorize.config import PathLike
from factorize.docstrings import documented
from factorize.errors import FactorizeError, naming_flags, option
from factorize.progress import Progress, Report
from factorize.web.app import make_app
from factorize.web.guard import Access
from factorize.web.service import Served

# Each time that a request lets go of the GIL, it waits this long for a busy thread to give it back. Python's 5 ms
# would make browsing crawl while the model's libraries are imported.
_SWITCH_SECONDS = 0.0002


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
    # No access log: the first address that a browser asks for holds the token.
    quiet = {"log_config": None, "log_level": "warning", "access_log": False, "server_header": False}
    config = uvicorn.Config(make_app(served, access), ws="none", timeout_graceful_shutdown=5, **quiet)  # type: ignore[arg-type]
    return uvicorn.Server(config)


def _address(listener: socket.socket, access: Access) -> str:
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}{quote(access.root_path)}/"


@documented(
    "The call returns only when the service has stopped.",
    'factorize.serve("runs/bert", port=8000)  # doctest: +SKIP',
    host="The address to listen on. By default, only this machine can connect.",
    port="The address to listen on. By default, only this machine can connect.",
    token="A secret that every request must carry.",
    read_only="Whether changes to the run, such as labels, are refused.",
    root_path="The prefix under which a proxy shows the service.",
    allow_host="Further names by which browsers may reach the service.",
    progress="It is called with a message that has the address, once the service is ready.",
)
def serve(
    run: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    read_only: bool = False,
    root_path: str = "",
    allow_host: str | Iterable[str] = (),
    progress: Report | None = None,
) -> None:
    """Serve a run's explorer and its HTTP routes, until the process is interrupted."""
    check_strings(host=host, token=token, root_path=root_path)
    access = Access.of(host, token, [allow_host] if isinstance(allow_host, str) else allow_host, root_path)
    served, switch = Served(run, read_only), sys.getswitchinterval()
    with listen(host, check_count(port, "port", 0, 65535)) as listener, suppress(KeyboardInterrupt):
        served.warm_up()
        server = make_server(served, access)
        if progress:
            progress(Progress("serve", message=_address(listener, access)))
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            with naming_flags(None):  # a client has no flags
                server.run([listener])
        finally:
            sys.setswitchinterval(switch)
