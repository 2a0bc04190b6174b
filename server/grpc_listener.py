"""The mutual-TLS port that hospitals dial, and its limits on connections."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from fedwarden import wire
from fedwarden.credentials.certificates import key_pem, pem
from fedwarden.credentials.coordinator import load_server_credentials
from fedwarden.errors import FedwardenError

# With up to 400 hospitals this stays under the common limit of 1,024 open files, so that a flood
# cannot keep the server from writing its checkpoint.
SPARE_CONNECTIONS = 512
HANDSHAKE_SECONDS = 10

Handler = Callable[[Iterator[bytes], grpc.ServicerContext], Iterator[bytes]]


def start_listener(
    federation: Path, listen: str, handler: Handler, hospitals: int
) -> tuple[grpc.Server, int]:
    """Give the running server and its port."""
    wire.split_address(listen)
    own = load_server_credentials(federation)
    own.check_date("run `fedwarden federation renew-server`")
    connections = hospitals + SPARE_CONNECTIONS
    server = grpc.server(
        ThreadPoolExecutor(connections, thread_name_prefix="fedwarden-send"),
        [
            grpc.method_handlers_generic_handler(
                wire.SERVICE, {wire.METHOD: grpc.stream_stream_rpc_method_handler(handler)}
            )
        ],
        maximum_concurrent_rpcs=connections,
        options=[
            *wire.GRPC_OPTIONS,
            ("grpc.so_reuseport", 0),  # by default a second server would silently share the port
            ("grpc.max_allowed_incoming_connections", connections),
            ("grpc.max_concurrent_streams", 1),
            ("grpc.server_handshake_timeout_ms", HANDSHAKE_SECONDS * 1000),
            ("grpc.max_connection_idle_ms", HANDSHAKE_SECONDS * 1000),
            ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
            ("grpc.compression_enabled_algorithms_bitset", 1),  # none, so no frame can inflate
        ],
    )
    tls = grpc.ssl_server_credentials(
        [(key_pem(own.key), pem(own.certificate))], pem(own.authority), require_client_auth=True
    )
    try:
        port = server.add_secure_port(listen, tls)
    except RuntimeError:
        raise FedwardenError(
            f"cannot listen on {listen}: the port is in use or reserved, or the address is not this machine's"
        ) from None
    server.start()
    return server, port
