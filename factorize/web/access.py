"""Who may reach the service, and under which names."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from factorize.errors import FactorizeError


def host_name(authority: str) -> str:
    """Without its port; empty if it is malformed."""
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
                f"Other machines can reach {host or 'every address'}, so it needs a token. Give --token or set "
                "FACTORIZE_TOKEN, to a long random word. Or leave --host out, and use an SSH tunnel."
            )
        names = {name: host_name(name.split("//")[-1]) for name in allow_host}
        if wrong := [name for name, found in names.items() if not found or "*" in found]:
            raise FactorizeError(f"--allow-host takes one host's name, such as hub.example.org; got {wrong[0]!r}.")
        if not re.fullmatch(r"(/[^/?#;\\\s]+)*", prefix := f"/{unquote(root_path).strip('/')}".rstrip("/")):
            raise FactorizeError(f"--root-path takes a path, such as /user/me/proxy/8000; got {root_path!r}.")
        own = [host.lower(), socket.gethostname().lower()] if is_public else []
        return cls(is_public, token, frozenset([*names.values(), *own]), prefix)

    def allows_host(self, header: str) -> bool:
        """A stranger's page can point its own name at this address, but it cannot come from a bare address."""
        name = host_name(header)
        return bool(name) and (is_loopback(name) or name in self.names or (self.is_public and bool(_address(name))))

    def is_token(self, given: str) -> bool:
        return self.token is not None and hmac.compare_digest(given.encode(errors="replace"), self.token.encode())
