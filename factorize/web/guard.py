"""Who may reach the service: the checks of every request's host, origin, token and path prefix.

The token comes in a header alone. Proxies log addresses, and a browser sends a cookie to every port of a host, where
another user's server may listen.
"""

import hashlib
import hmac
import ipaddress
import re
import socket
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from factorize.errors import FactorizeError, option, wrong_value

# A proxy that strips its prefix hides a missing last slash from us, so the page itself must add that.
ADD_SLASH = 'if (!location.pathname.endsWith("/")) location.pathname += "/";'
_SCRIPTS = f"'self' 'sha256-{b64encode(hashlib.sha256(ADD_SLASH.encode()).digest()).decode()}'"
_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; script-src {_SCRIPTS}; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
# These hold nothing of the run. A browser gets them without the token, and the page then sends that with each request.
_OPEN_PATHS = ("/", "/explorer/explorer.js", "/explorer/style.css", "/explorer/icon.svg")


def host_name(authority: str) -> str:
    """Return a host's name without its port, or an empty string if it is malformed."""
    try:
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    return address.is_loopback if (address := _address(name)) else name.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    is_public: bool  # whether it listens beyond loopback
    token: str | None
    names: frozenset[str]
    root_path: str

    @classmethod
    def of(cls, host: str, token: str | None, allow_host: Iterable[str], root_path: str) -> "Access":
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise FactorizeError("A token is one or more ASCII letters, digits or signs, with no space.")
        if (is_public := not is_loopback(host)) and token is None:
            raise FactorizeError(
                f"Other machines can reach {host or 'every address'}, so it needs a token. Leave out "
                f"{option('no_token', True)}; or leave out {option('host')}, and use an SSH tunnel."
            )
        names = {name: host_name(name.split("//")[-1]) for name in allow_host}
        if wrong := [name for name, found in names.items() if not found or "*" in found]:
            raise wrong_value("allow_host", "one host's name, such as hub.example.org", wrong[0])
        if not re.fullmatch(r"(/[^/?#;\\\s]+)*", prefix := f"/{unquote(root_path).strip('/')}".rstrip("/")):
            raise wrong_value("root_path", "a path, such as /user/me/proxy/8000", root_path)
        own = [host.lower(), socket.gethostname().lower()] if is_public else []
        return cls(is_public, token, frozenset([*names.values(), *own]), prefix)

    def allows_host(self, header: str) -> bool:
        """Check a Host header. A stranger's site can point its own name here, but it cannot be a bare IP address."""
        name = host_name(header)
        return bool(name) and (is_loopback(name) or name in self.names or (self.is_public and bool(_address(name))))

    def accepts(self, given: str) -> bool:
        return self.token is None or hmac.compare_digest(given.encode(errors="replace"), self.token.encode())


def _refusal(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)


def _is_foreign(request: Request) -> bool:
    """Say whether another site sent a request. Sec-Fetch-Site counts first, since a proxy may change the Host."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != request.headers["host"].lower()


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        # Some proxies take the prefix off, and others leave it on.
        prefix, path = self._access.root_path, scope["path"]
        path = path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path
        scope = {**scope, "root_path": prefix, "path": prefix + path}
        await (self._intercept(Request(scope), path) or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request, path: str) -> Response | None:
        if not self._access.allows_host(host := request.headers.get("host", "")):
            name = host_name(host)[:100]
            cure = "If that is meant, allow the name: `factorize serve RUN --allow-host NAME`."
            return _refusal(400, f"This service does not answer as {name!r}. {cure}")
        # Another site may link to the page, and nothing more: even reading can set work going.
        if (request.method != "GET" or path not in ("", "/")) and _is_foreign(request):
            return _refusal(403, "Requests from other sites' pages are refused.")
        if not path:
            query = request.scope["query_string"].decode("latin-1")
            return RedirectResponse(f"{quote(self._access.root_path)}/{query and '?'}{query}")
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if path in _OPEN_PATHS or self._access.accepts(given.strip() if scheme.lower() == "bearer" else ""):
            return None
        cure = "Reload the page, or send `Authorization: Bearer TOKEN`."
        return _refusal(401, f"The token is missing or wrong. {cure}", {"WWW-Authenticate": "Bearer"})
