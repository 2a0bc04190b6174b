"""/health, /ready and Prometheus' /metrics. They need no login, so they say nothing of any one hospital."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, Gauge, MetricsHandler, ProcessCollector

from fedwarden.errors import FedwardenError
from fedwarden.wire import split_address

Gauges = Mapping[str, tuple[str, Callable[[], float]]]
"""By name: what it means, and how to read it."""


@contextmanager
def monitored(address: str | None, ready: Callable[[], bool], gauges: Gauges) -> Iterator[None]:
    if address is None:
        yield
        return
    host, port = split_address(address)
    own = CollectorRegistry()
    ProcessCollector(registry=own)
    for name, (meaning, read) in gauges.items():
        Gauge(f"fedwarden_{name}", meaning, registry=own).set_function(read)

    class Handler(MetricsHandler):
        registry, timeout = own, 30

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            try:
                if path == "/metrics":
                    return super().do_GET()
                well = path == "/health" or (path == "/ready" and ready())
            except FedwardenError:
                well = False
            failure = (
                HTTPStatus.SERVICE_UNAVAILABLE if path in ("/ready", "/metrics") else HTTPStatus.NOT_FOUND
            )
            status = HTTPStatus.OK if well else failure
            self.send_response(status)
            self.end_headers()
            self.wfile.write(f"{status.phrase}\n".encode())

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise FedwardenError(f"cannot serve the monitor on {address}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, name="fedwarden-monitor", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
