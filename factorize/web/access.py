"""Who may reach the service, and under which names."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from factorize.errors import FactorizeError, option, wrong_value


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
                f"Other machines can reach {host or 'every address'}, so it needs a token. Give a long random word as "
                f"{option('token')}, or in the terminal set FACTORIZE_TOKEN. Or leave {option('host')} out, and use an "
                "SSH tunnel."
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

    def is_token(self, given: str) -> bool:
        return self.token is not None and hmac.compare_digest(given.encode(errors="replace"), self.token.encode())
