"""Serve a run's report while it trains. Nothing is read or drawn until somebody asks."""

import secrets
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from fedwarden.errors import FedwardenError
from fedwarden.report.history import History
from fedwarden.report.page import render
from fedwarden.run_folder import SEAL, RunFolder
from fedwarden.seal import inspect_run

_LOOPBACK_NAMES = {"127.0.0.1", "localhost", "[::1]"}
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}
_FAREWELL_SECONDS = 5.0


@contextmanager
def serve_report(
    folder: Path | str, host: str = "127.0.0.1", port: int = 0, *, private: bool = False
) -> Iterator[str]:
    """Serve the report of the run in `folder`, which need not exist yet, and give its URL.

    With `private` the URL holds a random key, so other users of the machine cannot open it.
    """
    path = f"/{secrets.token_urlsafe(18)}" if private else "/"
    try:
        server = _Server(host, port, path, _Page(RunFolder(folder)))
    except (OSError, OverflowError) as error:
        raise FedwardenError(f"cannot serve the report on {host}, port {port}: {error}") from error
    with server:
        threading.Thread(target=server.serve_forever, name="fedwarden-report", daemon=True).start()
        try:
            yield f"http://{server.name}:{server.server_address[1]}{path}"
            server.let_reader_catch_up()
        finally:
            server.shutdown()


class _Page:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._history = History()
        self._drawn = ("", b"")
        self._drawing = threading.Lock()

    def version(self) -> str:
        stamps = []
        for path in (self._run.rounds_file, self._run.summary_file, self._run.path / SEAL):
            with suppress(OSError):
                stat = path.stat()
                stamps += [stat.st_ino, stat.st_size, stat.st_mtime_ns]
        return f'"{hash(tuple(stamps)):x}"'

    def current(self) -> tuple[str, bytes]:
        """The version and the page."""
        with self._drawing:
            version = self.version()
            if version != self._drawn[0]:
                found = inspect_run(self._run)
                self._history = self._history.caught_up(self._run, found.sound_bytes)
                page = render(self._run, found, self._history, nonce=secrets.token_urlsafe())
                self._drawn = (version, page.encode())
            return self._drawn


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, path: str, page: _Page) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        reachable = _EVERY_ADDRESS.get(host, host).lower()
        self.name = f"[{reachable}]" if ":" in reachable else reachable
        self.path, self.page = path, page
        self._polled = threading.Condition()
        self._last_poll = (-float("inf"), "")

    def note_poll(self, version: str) -> None:
        with self._polled:
            self._last_poll = (time.monotonic(), version)
            self._polled.notify_all()

    def let_reader_catch_up(self) -> None:
        """Wait a moment for a page that is open, or it would stay on the last round but one for ever."""
        with self._polled:
            if time.monotonic() - self._last_poll[0] < 2 * _FAREWELL_SECONDS:
                self._polled.wait_for(lambda: self._last_poll[1] == self.page.version(), _FAREWELL_SECONDS)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        if not self._names_this_machine():
            self._say(HTTPStatus.FORBIDDEN, f"Open this report as {self.server.name} or localhost.")
        elif not secrets.compare_digest(self.path.partition("?")[0].encode(), self.server.path.encode()):
            self._say(
                HTTPStatus.NOT_FOUND, "Only the report is served here, at the address that was printed."
            )
        else:
            self._send_page()

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal belongs to the run."""

    def _names_this_machine(self) -> bool:
        # A foreign site can point its own name at 127.0.0.1. Any port will do: Docker may publish another.
        host = self.headers.get("Host", "").lower()
        name, _, port = host.rpartition(":")
        return (name if port.isdigit() else host) in _LOOPBACK_NAMES | {self.server.name}

    def _send_page(self) -> None:
        try:
            version, page = self.server.page.current()
        except FedwardenError as error:
            self._say(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
            return
        known = self.headers.get("If-None-Match")
        if known == version:
            self.send_response(HTTPStatus.NOT_MODIFIED)
            self.end_headers()
        else:
            self._send(HTTPStatus.OK, "text/html", page, ETag=version)
        if known:
            self.server.note_poll(version)

    def _say(self, status: HTTPStatus, text: str) -> None:
        self._send(status, "text/plain", text.encode(errors="replace"))

    def _send(self, status: HTTPStatus, kind: str, body: bytes, **more_headers: str) -> None:
        self.send_response(status)
        headers = {
            "Content-Type": f"{kind}; charset=utf-8",
            "Content-Length": str(len(body)),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "X-Frame-Options": "DENY",
        }
        for name, value in (headers | more_headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
