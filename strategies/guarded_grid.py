"""A Grid on which no node can answer as another, and one unreadable reply harms only its sender.

SuperLink rebuilds a reply's sender from the body that the node wrote, and one body that it cannot
parse raises for the whole batch. Pulling one instruction's reply at a time settles both.
"""

import math
import time
from collections.abc import Iterable
from typing import Any

from flwr.app import Error, Message
from flwr.serverapp import Grid

from fedwarden.strategies.flower.replies import answering

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5


class GuardedGrid:
    """Stands in for one of Flower's grids. Any other grid keeps its own way of waiting for replies."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        instructions = list(messages)
        if not self._grid.send_and_receive.__module__.startswith("flwr."):
            return list(self._grid.send_and_receive(instructions, timeout=timeout))
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        # Flower numbers the instructions in place, and does not list the ids of those that it failed to push.
        pushed = set(self._grid.push_messages(instructions))
        waiting = {m.metadata.message_id: m for m in instructions if m.metadata.message_id in pushed}
        replies, pause = [], _FIRST_PAUSE
        while True:
            for message_id, instruction in list(waiting.items()):
                if reply := self._pull(instruction):
                    replies.append(reply)
                    del waiting[message_id]
            if not waiting or time.monotonic() >= deadline:
                return replies
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _pull(self, instruction: Message) -> Message | None:
        try:
            pulled = list(self._grid.pull_messages([instruction.metadata.message_id]))
            return answering(instruction, pulled[0]) if pulled else None
        except Exception as error:  # Whatever Flower's parsers raise on the node's bytes.
            return Message(
                Error(0, f"its reply could not be read ({type(error).__name__})"), reply_to=instruction
            )
