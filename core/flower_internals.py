"""Every use of a private Flower name stands here."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping

from flwr.app import Message, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

SERVER_NODE_ID = 1


def allow_instructions(run_id: int = 1) -> None:
    """Let strategies build instruction messages outside Flower's own runtime."""
    TaskIdentity.task_id = 1
    TaskIdentity.run_id = run_id
    TaskIdentity.node_id = SERVER_NODE_ID


class StandaloneGrid(Grid):
    """What a Grid needs outside Flower's own runtime, apart from carrying messages."""

    def __init__(self) -> None:
        allow_instructions()
        self._run = Run.create_empty(run_id=1)

    @abstractmethod
    def node_names(self) -> Mapping[int, str]:
        """The nodes that can be reached now."""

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
