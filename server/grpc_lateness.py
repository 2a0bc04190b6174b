"""Backoff for a hospital that is slow time after time, so that it does not cost a deadline every round."""

import time
from collections import Counter

from flwr.app import Message

LONGEST_REST_DEADLINES = 16


class Lateness:
    """Misses count by message type: a hospital that trains slowly may well evaluate in time."""

    def __init__(self) -> None:
        self._misses: Counter[tuple[int, str]] = Counter()
        self._rests_until: dict[int, float] = {}

    def answered(self, instruction: Message) -> None:
        self._misses.pop(_errand(instruction), None)

    def missed(self, instruction: Message, deadline: float) -> float:
        """Give the seconds for which the node now rests. A first miss may be a passing fault, and is free."""
        self._misses[_errand(instruction)] += 1
        in_a_row = self._misses[_errand(instruction)]
        rest = 0 if in_a_row == 1 else deadline * min(2 ** (in_a_row - 1), LONGEST_REST_DEADLINES)
        self._rests_until[instruction.metadata.dst_node_id] = time.monotonic() + rest
        return rest

    def rests(self, node_id: int) -> bool:
        return time.monotonic() < self._rests_until.get(node_id, 0)


def _errand(instruction: Message) -> tuple[int, str]:
    return instruction.metadata.dst_node_id, instruction.metadata.message_type
