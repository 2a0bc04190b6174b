"""A Grid on which no node can answer as another, and one unreadable reply harms only its sender.

SuperLink rebuilds a reply's sender from the body that the node wrote, and one body that it cannot
parse raises for the whole batch. Pulling one instruction's reply at a time settles both.
"""

import time
from collections.abc import Iterable
from typing import Any

from flwr.app import Error, Message
from flwr.serverapp import Grid

from fedwarden.strategies.replies import sent_by

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5


class GuardedGrid:
    """Stands in for the Grid that it wraps."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        instructions = list(messages)
        if not type(self._grid).__module__.startswith("flwr."):
            return list(self._grid.send_and_receive(instructions, timeout=timeout))
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        pushed = zip(self._grid.push_messages(instructions), instructions, strict=False)
        waiting = {id: instruction for id, instruction in pushed if id}
        replies, pause = [], _FIRST_PAUSE
        while waiting:
            for id, instruction in list(waiting.items()):
                try:
                    pulled = list(self._grid.pull_messages([id]))
                except Exception as error:
                    failure = Error(0, f"its reply could not be read ({type(error).__name__})")
                    pulled = [Message(failure, reply_to=instruction)]
                if pulled:
                    replies.append(sent_by(instruction.metadata.dst_node_id, pulled[0], reply_to=id))
                    del waiting[id]
            if not waiting or time.monotonic() >= deadline:
                break
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        return replies
