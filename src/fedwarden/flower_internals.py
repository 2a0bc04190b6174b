"""Every use of a private Flower name stands here."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from importlib.metadata import version

from fedwarden.errors import FedwardenError

try:
    from flwr.app import DEFAULT_TTL, Message, Metadata, RecordDict
    from flwr.common.constant import ErrorCode as ErrorCode
    from flwr.common.serde import recorddict_from_proto as recorddict_from_proto
    from flwr.common.serde import recorddict_to_proto as recorddict_to_proto
    from flwr.proto.node_pb2 import NodeInfo
    from flwr.proto.recorddict_pb2 import RecordDict as ProtoRecordDict  # noqa: F401
    from flwr.serverapp import Grid
    from flwr.supercore.run import Run
    from flwr.supercore.task_identity import TaskIdentity
except ImportError as error:
    # Warden itself works with older releases, so one of those may be installed.
    raise FedwardenError(
        f"fedwarden's own server, client and demo need a newer Flower than {version('flwr')}: "
        "run `pip install --upgrade 'flwr>=1.42,<1.48'`"
    ) from error

SERVER_NODE_ID = 1


def allow_instructions(run_id: int = 1) -> None:
    """Let strategies build instruction messages outside Flower's own runtime."""
    TaskIdentity.task_id = 1
    TaskIdentity.run_id = run_id
    TaskIdentity.node_id = SERVER_NODE_ID


def set_message_id(message: Message, message_id: str) -> None:
    """Number an instruction in place, as Flower's own grids do when they send it."""
    message.metadata.__dict__["_message_id"] = message_id


def instruction_for(
    node_id: int, message_id: str, message_type: str, group_id: str, content: RecordDict
) -> Message:
    """An instruction as the node that receives it sees it."""
    metadata = Metadata(
        1, message_id, SERVER_NODE_ID, node_id, "", group_id, time.time(), DEFAULT_TTL, message_type
    )
    return Message(content=content, metadata=metadata)  # type: ignore[call-overload]


class StandaloneGrid(Grid):
    """What a Grid needs outside Flower's own runtime, apart from carrying messages."""

    def __init__(self) -> None:
        allow_instructions()
        self._run = Run.create_empty(run_id=1)

    @abstractmethod
    def node_names(self) -> Mapping[int, str]:
        """The nodes that can be reached now."""

    @abstractmethod
    def _take(self, ids: Iterable[str] | None) -> list[Message]:
        """The replies that have come to these instructions, or to any."""

    def pull_messages(
        self, reply_to_message_ids: Iterable[str] | None = None, *, message_ids: Iterable[str] | None = None
    ) -> list[Message]:
        return self._take(message_ids if reply_to_message_ids is None else reply_to_message_ids)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return sorted(self.node_names())

    def get_nodes(self) -> Iterable[NodeInfo]:
        return [NodeInfo(node_id=node, name=name) for node, name in sorted(self.node_names().items())]
