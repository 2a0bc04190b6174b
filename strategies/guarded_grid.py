"""A Grid on which no node can answer as another, and one unreadable reply harms only its sender.

SuperLink rebuilds a reply's sender from the body that the node wrote, and one body that it cannot
parse raises for the whole batch. Pulling one instruction's reply at a time settles both.
"""

import math
import secrets
import time
from collections.abc import Iterable
from copy import copy
from typing import Any

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from fedwarden.strategies.flower.replies import NODE_LOST, answering

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5


class GuardedGrid:
    """Stands in for one of Flower's grids. Any other grid keeps its own way of waiting for replies."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._guards = grid, grid.send_and_receive.__module__.startswith("flwr.")
        self._asked: dict[str, Message] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        instructions = list(messages)
        if not self._guards:
            return list(self._grid.push_messages(instructions))
        for instruction in instructions:
            # SuperLink lets any node answer an id that it can name, and an id is a hash of the message.
            instruction.metadata.ttl += secrets.SystemRandom().random()
        # Flower numbers the instructions in place, and gives no id for those that it failed to push.
        ids = list(self._grid.push_messages(instructions))
        for instruction in map(copy, instructions):
            instruction.content = RecordDict()  # A silent node must not keep a model alive.
            self._asked[instruction.metadata.message_id] = instruction
        return ids

    def pull_messages(self, *args: Any, **kwargs: Any) -> list[Message]:
        """Takes the instructions' ids, under either of Flower's names for them. By default, all."""
        if not self._guards:
            return list(self._grid.pull_messages(*args, **kwargs))
        ids = next((one for one in (*args, *kwargs.values()) if one is not None), self._asked)
        return [reply for one in self._unanswered(ids) if (reply := self._pull(one))]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        if not self._guards:
            return list(self._grid.send_and_receive(list(messages), timeout=timeout))
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        waiting, replies, pause = self.push_messages(messages), [], _FIRST_PAUSE
        while True:
            replies += self.pull_messages(waiting)
            if pause == _LONGEST_PAUSE:
                replies += self._give_up_on_lost_nodes(self._unanswered(waiting))
            waiting = self._unanswered(waiting)
            if not waiting or time.monotonic() >= deadline:
                return replies
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _pull(self, message_id: str) -> Message | None:
        try:
            pulled = list(self._grid.pull_messages([message_id]))
            reply = answering(self._asked[message_id], pulled[0]) if pulled else None
        except Exception as error:  # Whatever Flower's parsers raise on the node's bytes.
            return self._fail(message_id, Error(0, f"its reply could not be read ({type(error).__name__})"))
        if reply:
            del self._asked[message_id]
        return reply

    def _unanswered(self, ids: Iterable[str]) -> list[str]:
        return [one for one in dict.fromkeys(ids) if one in self._asked]

    def _give_up_on_lost_nodes(self, waiting: Iterable[str]) -> list[Message]:
        present = set(self._grid.get_node_ids())
        lost = [one for one in waiting if self._asked[one].metadata.dst_node_id not in present]
        return [self._fail(one, Error(NODE_LOST, "it is offline")) for one in lost]

    def _fail(self, message_id: str, error: Error) -> Message:
        return Message(error, reply_to=self._asked.pop(message_id))
