"""One hospital's open stream, and the instructions that it still has to answer."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import grpc
from flwr.app import Error, Message, RecordDict

from fedwarden import wire
from fedwarden.flower_internals import ErrorCode
from fedwarden.server.grpc_admission import Identity

_FAREWELL_SECONDS = 2.0


@dataclass
class Exchange:
    """An instruction and, once it is settled, its one reply."""

    instruction: Message
    max_reply_bytes: int
    recipient: Identity | None = None
    outcome: RecordDict | Error | None = None

    def fail(self, reason: str, code: int = ErrorCode.NODE_UNAVAILABLE) -> None:
        self.outcome = Error(code, reason)

    def reply(self) -> Message:
        """All of its metadata comes from the instruction, and none from the hospital."""
        assert self.outcome is not None
        return Message(self.outcome, reply_to=self.instruction)


class Session:
    """`changed` is the grid's lock, and is notified when an exchange is settled or the session ends."""

    def __init__(
        self, identity: Identity, context: grpc.ServicerContext, changed: threading.Condition
    ) -> None:
        self.identity = identity
        self.owed: dict[str, Exchange] = {}
        self.ending: tuple[grpc.StatusCode, str] | None = None
        self._context = context
        self._changed = changed
        self._outbox: deque[Iterator[bytes]] = deque([iter([wire.WELCOME])])
        self._to_send = threading.Semaphore(1)

    def send(self, exchange: Exchange, body: wire.Body) -> None:
        about = exchange.instruction.metadata
        header = wire.Header(
            message_id=about.message_id, message_type=about.message_type, group_id=about.group_id
        )
        exchange.recipient = self.identity
        self.owed[about.message_id] = exchange
        self._outbox.append(wire.frames(header, body))
        self._to_send.release()

    def end(self, status: grpc.StatusCode, reason: str, code: int = ErrorCode.NODE_UNAVAILABLE) -> None:
        with self._changed:
            if self.ending:
                return
            self.ending = status, reason
            for exchange in self.owed.values():
                exchange.fail(reason, code)
            self.owed.clear()
            self._to_send.release()
            self._changed.notify_all()
        if self._context.is_active():
            # A peer that has stopped reading would hold the sending thread for ever.
            cut = threading.Timer(_FAREWELL_SECONDS, self._context.cancel)
            cut.daemon = True
            cut.start()
            if not self._context.add_callback(cut.cancel):
                cut.cancel()

    def outgoing(self) -> Iterator[bytes]:
        while self._to_send.acquire() and not self.ending:
            for frame in self._outbox.popleft():
                if self.ending:
                    break
                yield frame
        assert self.ending
        self._outbox.clear()
        self._context.set_code(self.ending[0])
        self._context.set_details(self.ending[1])

    def listen(self, incoming: Iterator[bytes], on_fault: Callable[[Identity, str], None]) -> None:
        try:
            for frame in incoming:
                self._take_reply(wire.parse_header(frame), incoming)
        except wire.WireError as fault:
            with self._changed:
                on_fault(self.identity, f"was disconnected: {fault}")
                self.end(grpc.StatusCode.INVALID_ARGUMENT, str(fault), ErrorCode.UNKNOWN)
        except (grpc.RpcError, EOFError):
            pass
        finally:
            self.end(grpc.StatusCode.UNAVAILABLE, "the connection was lost")

    def _take_reply(self, header: wire.Header, incoming: Iterator[bytes]) -> None:
        exchange = self.owed.get(header.message_id)
        if exchange is None:
            raise wire.WireError("a reply answers no instruction that is open for this hospital")
        outcome: RecordDict | Error = wire.read_content(header, incoming, exchange.max_reply_bytes)
        if header.error:
            outcome = Error(header.error[0], wire.printable(header.error[1]))
        with self._changed:
            if self.owed.pop(header.message_id, None):
                exchange.outcome = outcome
                self._changed.notify_all()
