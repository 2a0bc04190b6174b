"""Flower's Grid over long-lived gRPC streams that enrolled hospitals open."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

import grpc
from flwr.app import Message, RecordDict

from fedwarden import wire
from fedwarden.credentials.roster import node_id_of
from fedwarden.errors import FedwardenError
from fedwarden.flower_internals import StandaloneGrid, set_message_id
from fedwarden.records import Event
from fedwarden.server.grpc_admission import Admission, Identity
from fedwarden.server.grpc_lateness import Lateness
from fedwarden.server.grpc_listener import start_listener
from fedwarden.server.grpc_session import Exchange, Session

REPLY_ALLOWANCE_BYTES = 4 * 2**20
_ROSTER_SECONDS = 0.5
_CLOSING_SECONDS = 3.0


class GrpcGrid(StandaloneGrid):
    """A Grid whose nodes are the hospitals enrolled in `federation`. It listens inside a `with` block.

    A node is offered to strategies while it is connected and owes no reply, so one that misses a deadline
    is not waited for again until it has caught up, and one that keeps missing them sits out longer each
    time. An instruction whose node is lost or revoked gets an error reply at once.

    Parameters
    ----------
    federation : Path
        The folder made by `fedwarden federation create`.
    listen : str
        HOST:PORT. With port 0, `port` tells which one was chosen.
    """

    port: int

    def __init__(self, federation: Path, listen: str) -> None:
        super().__init__()
        self._federation, self._listen = federation, listen
        self._admission = Admission(federation)
        self._lateness = Lateness()
        self._changed = threading.Condition()
        self._sessions: dict[int, Session] = {}
        self._exchanges: dict[str, Exchange] = {}
        self._farewell: tuple[grpc.StatusCode, str] | None = None

    def __enter__(self) -> Self:
        hospitals = len(self._admission.members)
        self._server, self.port = start_listener(self._federation, self._listen, self._serve, hospitals)
        return self

    def __exit__(self, *_: object) -> None:
        self._end_sessions(grpc.StatusCode.UNAVAILABLE, "the server stopped")
        self._server.stop(_CLOSING_SECONDS).wait()

    def finish(self) -> None:
        """Tell the hospitals that the run is over. Without this they wait for the server to come back."""
        self._end_sessions(grpc.StatusCode.OK, "the run is over")

    def wait_for_nodes(self, count: int, timeout: float | None = None) -> list[int]:
        """Give the available nodes once there are `count` of them, or after `timeout` seconds."""
        self._wait(lambda: len(self._available()) >= count, timeout)
        return list(self.get_node_ids())

    def drain_events(self) -> list[Event]:
        """Revocations and refusals since the last call. The first call has the earlier revocations too."""
        with self._changed:
            self._enforce_roster()
            return self._admission.drain_events()

    def enrolled(self) -> dict[int, str]:
        """The hospitals that may take part, connected or not."""
        with self._changed:
            self._enforce_roster()
            members = self._admission.members.items()
            return {node_id_of(name): name for name, member in members if member.status == "enrolled"}

    def connections(self) -> int:
        """How many hospitals are connected, at work or not."""
        with self._changed:
            return sum(not session.ending for session in self._sessions.values())

    def node_names(self) -> dict[int, str]:
        with self._changed:
            self._enforce_roster()
            return {node.node_id: node.name for node in self._available()}

    def get_node_ids(self) -> list[int]:
        """Also those that still work on an instruction: Flower's loop gives up on any that is not here."""
        with self._changed:
            busy = {exchange.instruction.metadata.dst_node_id for exchange in self._exchanges.values()}
            return sorted(busy.union(self.node_names()))

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        contents = {id(message.content): message.content for message in messages}
        bodies = {key: wire.encode(content) for key, content in contents.items()}
        with self._changed:
            self._enforce_roster()
            return [self._push(message, bodies[id(message.content)]) for message in messages]

    def _take(self, ids: Iterable[str] | None) -> list[Message]:
        replies = []
        with self._changed:
            self._enforce_roster()
            for message_id in list(self._exchanges if ids is None else ids):
                exchange = self._exchanges.get(message_id)
                if exchange is None or exchange.outcome is None:
                    continue
                # A hospital that is revoked after it has replied still loses its vote.
                if exchange.recipient and (reason := self._admission.refusal(exchange.recipient)):
                    exchange.fail(reason)
                replies.append(self._exchanges.pop(message_id).reply())
        return replies

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Give the replies in the order of `messages`. Those that come after `timeout` are dropped."""
        message_ids = self.push_messages(messages)
        exchanges = [self._exchanges[message_id] for message_id in message_ids]
        try:
            self._wait(lambda: all(exchange.outcome is not None for exchange in exchanges), timeout)
            with self._changed:
                for exchange in exchanges:
                    self._keep_time(exchange, timeout or 0)
                return self.pull_messages(message_ids)
        finally:
            for message_id in message_ids:
                self._exchanges.pop(message_id, None)

    def _push(self, message: Message, body: wire.Body) -> str:
        message_id = secrets.token_hex(16)
        set_message_id(message, message_id)
        limit = 2 * len(body.data) + REPLY_ALLOWANCE_BYTES
        exchange = self._exchanges[message_id] = Exchange(message, limit)
        session = self._sessions.get(message.metadata.dst_node_id)
        if session is None or session.ending:
            exchange.fail("it is not connected")
        else:
            session.send(exchange, body)
        return message_id

    def _keep_time(self, exchange: Exchange, deadline: float) -> None:
        if isinstance(exchange.outcome, RecordDict):
            self._lateness.answered(exchange.instruction)
        elif exchange.outcome is None:
            rest = self._lateness.missed(exchange.instruction, deadline)
            if rest and exchange.recipient:
                self._admission.note(
                    exchange.recipient, f"missed the deadline again, and sits out {rest:g} s"
                )

    def _available(self) -> list[Identity]:
        return [
            session.identity
            for node_id, session in self._sessions.items()
            if not (session.ending or session.owed or self._lateness.rests(node_id))
        ]

    def _wait(self, done: Callable[[], bool], timeout: float | None) -> None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        with self._changed:
            while (left := deadline - time.monotonic()) > 0:
                self._enforce_roster()
                if self._changed.wait_for(done, min(left, _ROSTER_SECONDS)):
                    return

    def _enforce_roster(self) -> None:
        self._admission.reread()
        for session in self._sessions.values():
            if not session.ending and (reason := self._admission.refusal(session.identity)):
                session.end(grpc.StatusCode.PERMISSION_DENIED, reason)

    def _end_sessions(self, status: grpc.StatusCode, reason: str) -> None:
        with self._changed:
            self._farewell = self._farewell or (status, reason)
            for session in self._sessions.values():
                session.end(status, reason)

    def _serve(self, incoming: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        session = Session(Identity(context.auth_context()["x509_pem_cert"][0]), context, self._changed)
        with self._changed:
            if refusal := self._refusal(session.identity):
                session.end(*refusal)
            else:
                # The newer connection wins: after a network cut the older one can look alive for a while.
                if older := self._sessions.get(session.identity.node_id):
                    older.end(grpc.StatusCode.ALREADY_EXISTS, "another client connected with its credentials")
                self._sessions[session.identity.node_id] = session
                self._changed.notify_all()
                threading.Thread(
                    target=session.listen, args=(incoming, self._admission.note), daemon=True
                ).start()
        return session.outgoing()

    def _refusal(self, identity: Identity) -> tuple[grpc.StatusCode, str] | None:
        try:
            self._admission.reread()
        except FedwardenError:
            return grpc.StatusCode.UNAVAILABLE, "the server cannot read its roster"
        if reason := self._admission.refusal(identity):
            return grpc.StatusCode.PERMISSION_DENIED, reason
        if self._admission.joins_too_often(identity):
            return grpc.StatusCode.RESOURCE_EXHAUSTED, "it connects too often"
        return self._farewell
