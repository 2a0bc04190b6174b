"""A TLS proxy that shows hospitals only a SuperLink's Fleet routes.

The SuperLink serves its Control and Runtime routes on the same port, without authentication. Whoever reaches
them can submit a run, and so execute code on the server and in every hospital.
"""

import asyncio
import re
import socket
import ssl
from pathlib import Path

import httpx
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fedwarden.credentials.coordinator import (
    AUTHORITY_CERTIFICATE,
    SERVER_CERTIFICATE,
    SERVER_KEY,
    load_server_credentials,
)
from fedwarden.errors import FedwardenError
from fedwarden.server.flower_run import require_flower
from fedwarden.wire import split_address

MAX_REQUEST_BYTES = 8 * 2**20  # Flower sends arrays in pieces of 5 MB
MAX_CONNECTIONS = 512
REQUEST_SECONDS = 120

_FLEET_ROUTE = re.compile(rb"/v1/fleet/[a-z-]+")
_NOT_PASSED_ON = {
    "host",
    "connection",
    "upgrade",
    "expect",
    "content-length",
    "transfer-encoding",
    "content-encoding",
}


class Gate:
    def __init__(self, superlink: httpx.AsyncClient) -> None:
        self._superlink = superlink

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                response = await self._answer(Request(scope, receive))
        except (TimeoutError, ClientDisconnect, httpx.TransportError):
            response = Response("The SuperLink did not answer in time.", 503)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        route = request.scope["raw_path"]
        if request.method != "POST" or not _FLEET_ROUTE.fullmatch(route):
            return Response("Only Flower's Fleet routes are served here.", 403)
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_REQUEST_BYTES:
                return Response(f"A request may hold {MAX_REQUEST_BYTES:,} bytes.", 413)
        asked = [(key, value) for key, value in request.headers.raw if key.decode() not in _NOT_PASSED_ON]
        reply = await self._superlink.post(route.decode(), content=bytes(body), headers=asked)
        told = {key: value for key, value in reply.headers.items() if key not in _NOT_PASSED_ON}
        return Response(reply.content, reply.status_code, told)


def serve_gate(federation: Path, listen: str, superlink: str) -> None:
    """Serve until interrupted. The gate and the SuperLink both show the federation's server certificate."""
    require_flower()
    host, port = split_address(listen)
    split_address(superlink)
    load_server_credentials(federation).check_date("run `fedwarden federation renew-server`")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise FedwardenError(f"cannot listen on {listen}: {error.strerror}") from None
    trust = ssl.create_default_context(cafile=federation / AUTHORITY_CERTIFICATE)
    upstream = httpx.AsyncClient(base_url=f"https://{superlink}", verify=trust, timeout=None, trust_env=False)
    config = uvicorn.Config(
        Gate(upstream),
        ssl_certfile=federation / SERVER_CERTIFICATE,
        ssl_keyfile=federation / SERVER_KEY,
        limit_concurrency=MAX_CONNECTIONS,
        lifespan="off",
        ws="none",
        log_level="warning",
        server_header=False,
        date_header=False,
    )
    uvicorn.Server(config).run([listener])
