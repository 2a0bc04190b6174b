"""The HTTP proxy that the usual variables name. It only tunnels: TLS runs from end to end."""

import base64
import http.client
import ipaddress
import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from fedwarden.errors import FedwardenError


@dataclass(frozen=True, repr=False)
class Proxy:
    address: str
    """HOST:PORT."""
    login: str
    """`USER:PASSWORD@` as in the URL, or nothing. No message shows it."""

    @property
    def url(self) -> str:
        return f"http://{self.login}{self.address}"

    def tunnel(self, host: str, port: int, timeout: float) -> socket.socket:
        secret = base64.b64encode(unquote(self.login.removesuffix("@")).encode()).decode()
        connection = http.client.HTTPConnection(self.address, timeout=timeout)
        connection.set_tunnel(host, port, {"Proxy-Authorization": f"Basic {secret}"} if secret else {})
        connection.connect()
        return connection.sock


def proxy_for(host: str, port: int) -> Proxy | None:
    named = getproxies_environment()
    kind = "grpc" if "grpc" in named else "https"
    if (
        kind not in named
        or proxy_bypass_environment(f"{host}:{port}", named)
        or _in(host, named.get("no", ""))
    ):
        return None
    try:
        url = urlsplit(named[kind].strip() if "://" in named[kind] else f"http://{named[kind].strip()}")
        there, there_port = url.hostname or "", url.port or 80
    except ValueError:
        there = ""
    if _is_loopback(host) and not _is_loopback(there):
        return None  # Another machine's proxy would dial its own loopback.
    if not there or url.scheme != "http":
        raise FedwardenError(
            f"{kind}_proxy must name an HTTP proxy, as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT. "
            f"To connect directly, add {host} to no_proxy"
        )
    login, at, _ = url.netloc.rpartition("@")
    return Proxy(f"[{there}]:{there_port}" if ":" in there else f"{there}:{there_port}", login + at)


def _is_loopback(host: str) -> bool:
    return host == "localhost" or _in(host, "127.0.0.0/8,::1")


def _in(host: str, networks: str) -> bool:
    for network in networks.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False):
                return True
    return False
