"""A Flower Grid whose nodes are functions in this process, for tests and experiments."""

from collections.abc import Callable, Iterable, Mapping
from uuid import uuid4

from flwr.app import Message

from fedwarden.flower_internals import StandaloneGrid, set_message_id

Node = Callable[[Message], Message | None]
"""Answers an instruction, or stays silent with None."""


class LocalGrid(StandaloneGrid):
    def __init__(self, nodes: Mapping[int, Node], names: Mapping[int, str] | None = None) -> None:
        super().__init__()
        self.nodes = dict(nodes)
        self._names = names or {}
        self._replies: dict[str, Message] = {}

    def node_names(self) -> Mapping[int, str]:
        return {node: self._names.get(node, "") for node in self.nodes}

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in sorted(messages, key=lambda message: message.metadata.dst_node_id):
            ids.append(uuid4().hex)
            set_message_id(message, ids[-1])
            if (reply := self.nodes[message.metadata.dst_node_id](message)) is not None:
                self._replies[ids[-1]] = reply
        return ids

    def _take(self, ids: Iterable[str] | None) -> list[Message]:
        return [
            self._replies.pop(id) for id in list(self._replies if ids is None else ids) if id in self._replies
        ]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))
