"""A hospital's end of the gRPC Grid: dial out, answer instructions, and dial again when the line drops."""

import logging
import random
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from queue import SimpleQueue

import grpc
from flwr.app import Context, Message, RecordDict

from fedwarden import wire
from fedwarden.client.node_diagnosis import diagnose
from fedwarden.client.proxy import Proxy, proxy_for
from fedwarden.credentials.certificates import key_pem, pem
from fedwarden.credentials.hospital import Credentials, load_credentials
from fedwarden.credentials.roster import node_id_of
from fedwarden.errors import FedwardenError
from fedwarden.flower_internals import ErrorCode, instruction_for

MAX_INSTRUCTION_BYTES = 2 * 2**30
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 15.0
_STEADY_SECONDS = 10.0

App = Callable[[Message, Context], Message]
_log = logging.getLogger(__name__)


def run_node(
    app: App,
    credentials: Path,
    address: str,
    node_config: Mapping[str, bool | float | int | str] | None = None,
    *,
    patience: float | None = None,
    say: Callable[[str], None] = _log.warning,
    on_connection: Callable[[bool], None] = lambda connected: None,
) -> None:
    """Serve `app` until the server says that the run is over.

    Parameters
    ----------
    app : ClientApp
        Runs in the calling thread, with one `Context` that lasts over reconnects.
    credentials : Path
        The hospital's folder. It is read at each connection, so a renewal needs no restart.
    address : str
        The server's HOST:PORT.
    patience : float | None (default: None)
        Give up after this many seconds without a server. None waits for ever.
    say : Callable[[str], None]
        Told of each change in the connection, and of each failure of `app`.
    on_connection : Callable[[bool], None]
        Called with True when the server lets this hospital in, and with False when that connection ends.

    Raises
    ------
    FedwardenError
        When waiting cannot help: the server is not the federation's, or it refuses this hospital.
    """
    host, port = wire.split_address(address)
    proxy = proxy_for(host, port)
    context = Context(
        1, node_id_of(load_credentials(credentials).name), dict(node_config or {}), RecordDict(), {}
    )
    pause, last_contact, last_problem, ever_joined = FIRST_PAUSE_SECONDS, time.monotonic(), "", False
    while True:
        own = load_credentials(credentials)
        connection = _Connection(app, context, say, on_connection)
        try:
            return connection.serve(own, address, proxy)
        except wire.WireError as fault:
            raise FedwardenError(f"the server at {address} broke the protocol: {fault}") from None
        except grpc.RpcError as error:
            status, details = error.code(), wire.printable(error.details() or "")
        if (
            status == grpc.StatusCode.PERMISSION_DENIED
            and load_credentials(credentials).certificate != own.certificate
        ):
            continue
        _raise_if_final(status, details, own.name, address)

        if connection.joined_at is not None:
            ever_joined, last_contact, last_problem = True, time.monotonic(), ""
            if last_contact - connection.joined_at > _STEADY_SECONDS:
                pause = FIRST_PAUSE_SECONDS
            problem = f"lost the server at {address}: {details}"
        elif status == grpc.StatusCode.UNAVAILABLE and (cause := diagnose(host, port, own, proxy)):
            problem = f"cannot connect to {address}: {cause.text}"
            # Once the server has been seen, a stranger at its address is an outage to sit out.
            if cause.lasting and not ever_joined:
                raise FedwardenError(problem)
        else:
            problem = f"the server at {address} did not let {own.name} join: {details}"
        if patience is not None and time.monotonic() - last_contact >= patience:
            raise FedwardenError(f"{problem}; gave up after {patience:g} s")
        if problem != last_problem:
            say(f"{problem}; trying again")
        last_problem = problem
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def _raise_if_final(status: grpc.StatusCode, details: str, name: str, address: str) -> None:
    if status in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.ALREADY_EXISTS):
        raise FedwardenError(f"the server at {address} refused {name}: {details}")
    if status == grpc.StatusCode.UNIMPLEMENTED:
        raise FedwardenError(
            f"the server at {address} does not speak {wire.SERVICE}: install its fedwarden version"
        )


class _Connection:
    def __init__(
        self, app: App, context: Context, say: Callable[[str], None], on_connection: Callable[[bool], None]
    ) -> None:
        self._app, self._context, self._say, self._on_connection = app, context, say, on_connection
        self.joined_at: float | None = None

    def serve(self, own: Credentials, address: str, proxy: Proxy | None) -> None:
        tls = grpc.ssl_channel_credentials(pem(own.authority), key_pem(own.key), pem(own.certificate))
        options = [
            *wire.GRPC_OPTIONS,
            ("grpc.http_proxy", proxy.url) if proxy else ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            ("grpc.use_local_subchannel_pool", 1),  # or gRPC's own backoff would outlive this channel
        ]
        through = f", through the proxy at {proxy.address}" if proxy else ""
        replies: SimpleQueue[Iterator[bytes] | None] = SimpleQueue()
        with grpc.secure_channel(f"dns:///{address}", tls, options) as channel:
            join = channel.stream_stream(f"/{wire.SERVICE}/{wire.METHOD}")
            incoming = join(chain.from_iterable(iter(replies.get, None)))
            try:
                for frame in incoming:
                    if frame == wire.WELCOME:
                        self.joined_at = time.monotonic()
                        self._say(f"joined the server at {address} as {own.name}{through}")
                        self._on_connection(True)
                    else:
                        replies.put(self._answer(wire.parse_header(frame), incoming))
            except EOFError:
                pass  # the run ended in the middle of a download
            finally:
                incoming.cancel()
                replies.put(None)
                if self.joined_at is not None:
                    self._on_connection(False)

    def _answer(self, header: wire.Header, incoming: Iterator[bytes]) -> Iterator[bytes]:
        content = wire.read_content(header, incoming, MAX_INSTRUCTION_BYTES)
        try:
            reply = self._app(
                instruction_for(
                    self._context.node_id, header.message_id, header.message_type, header.group_id, content
                ),
                self._context,
            )
            if reply.has_content():
                return wire.frames(wire.Header(message_id=header.message_id), wire.encode(reply.content))
            error = reply.error.code, (reply.error.reason or "")[: wire.MAX_ERROR_CHARACTERS]
        except Exception as failure:
            kind = type(failure).__name__
            self._say(f"could not answer the server: {kind}: {wire.printable(str(failure))}")
            # The text stays here: it can quote a patient's file.
            error = (
                ErrorCode.CLIENT_APP_RAISED_EXCEPTION,
                f"its app raised {kind}; the hospital's log says why",
            )
        return wire.frames(wire.Header(message_id=header.message_id, error=error), wire.Body())
