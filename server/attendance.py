"""Who is there: waiting for a quorum, drawing a round's sample, and collecting its replies."""

import math
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace

from flwr.app import Message
from flwr.serverapp import Grid

from fedwarden.errors import FedwardenError
from fedwarden.records import Event, RoundRecord
from fedwarden.server.screen import Screen
from fedwarden.settings import CoordinatorSettings
from fedwarden.strategies.flower.replies import credit
from fedwarden.strategies.guarded_grid import GuardedGrid
from fedwarden.strategies.updates import FEWEST_TO_JUDGE

Names = Mapping[int, str]
_POLL_SECONDS = 0.1


def quorum_of(given: int | None, hospitals: int) -> int:
    return given or max(2, hospitals // 2 + 1)


class Sample:
    """All that a strategy is shown of the grid. Flower's own sampling is unseeded, and waits for ever."""

    def __init__(self, names: Names) -> None:
        self.names = names

    @classmethod
    def draw(cls, present: Names, participation: float, seed: str) -> "Sample":
        size = min(len(present), max(FEWEST_TO_JUDGE, math.ceil(round(participation * len(present), 9))))
        chosen = random.Random(seed).sample(sorted(present), size)
        return cls({node: present[node] for node in sorted(chosen)})

    def get_node_ids(self) -> list[int]:
        return list(self.names)

    def get_nodes(self) -> list[SimpleNamespace]:
        return [SimpleNamespace(node_id=node, name=name) for node, name in self.names.items()]


class Attendance:
    def __init__(self, grid: Grid, settings: CoordinatorSettings, screen: Screen) -> None:
        self._grid, self._settings, self._screen = grid, settings, screen
        self._events: list[Event] = []
        self.revoked: dict[int, str] = {}
        self.quorum = quorum_of(settings.quorum, settings.hospitals or 0)

    def gather(self, count: int = 0) -> Names:
        """Wait for the quorum, and then for at most one deadline for `count` hospitals."""
        began, quorate_since = time.monotonic(), math.inf
        announced: Names | None = None
        while True:
            self._hear_grid()
            present = {node.node_id: node.name for node in self._grid.get_nodes()}
            now = time.monotonic()
            if len(present) >= self.quorum:
                quorate_since = min(quorate_since, now)
                if len(present) >= count or now - quorate_since >= self._settings.deadline:
                    return present
            elif now - began >= self._settings.wait:
                raise FedwardenError(
                    f"after {self._settings.wait:g} s only {len(present)} hospitals are connected, and the "
                    f"quorum is {self.quorum}. The same command resumes the run"
                )
            if present != announced:
                announced = present
                self._screen.waiting(present, max(self.quorum, count), self.quorum)
            time.sleep(_POLL_SECONDS)

    def exchange(self, instructions: Sequence[Message]) -> dict[int, Message]:
        """The replies that met the deadline, in node order, since floating-point sums depend on it."""
        replies = GuardedGrid(self._grid).send_and_receive(instructions, timeout=self._settings.deadline)
        return dict(sorted(credit(instructions, replies).items()))

    def shortfall(self, present: Names, sample: Sample, replies: Mapping[int, Message]) -> str | None:
        """Why the round does not count, if too few of the sample answered."""
        needed = math.ceil(self.quorum * len(sample.names) / len(present))
        missing = {
            name or str(node): f"{replies[node].error.reason!s:.200}"
            if node in replies
            else "no reply in time"
            for node, name in sample.names.items()
            if node not in replies or replies[node].has_error()
        }
        if (answered := len(sample.names) - len(missing)) >= needed:
            return None
        causes = "; ".join(f"{name}: {cause!r}" for name, cause in list(missing.items())[:5])
        return f"{answered} hospitals answered and {needed} must ({causes})"

    def remember(self, record: RoundRecord) -> None:
        """Follow the revocations on the record. A hospital can come back with a new key."""
        for client in record.clients:
            if client.status != "absent":
                self.revoked.pop(client.node_id, None)
        for event in record.events:
            if event.kind == "revoked" and event.node_id is not None:
                self.revoked[event.node_id] = event.text

    def note(self, events: Iterable[Event]) -> None:
        """Show events now, and keep them for the round's record."""
        for event in events:
            self._events.append(event)
            self._screen.event(event)

    def take_events(self) -> list[Event]:
        self._hear_grid()
        events, self._events = self._events, []
        return events

    def _hear_grid(self) -> None:
        # Only the gRPC Grid knows of revocations and refused connections. It repeats the former on a restart.
        heard: list[Event] = getattr(self._grid, "drain_events", list)()
        self.note(event for event in heard if event.text not in self.revoked.values())
