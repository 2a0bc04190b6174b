"""The interface of a detector: state and updates in, new state and evidence out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fedwarden.state_file import State
from fedwarden.strategies.updates import Updates


@dataclass(frozen=True)
class Evidence:
    """A detector's view of one client in one round. A higher score is more suspect."""

    score: float
    threshold: float | None = None
    reason: str = ""
    """A short sentence with its figures, shown when the score is over the threshold."""
    estimate: float | None = None
    """From a detector of sizes: the size that the client's updates bear out."""
    readings: Mapping[str, float] = field(default_factory=dict)
    """Scale-free measurements by name, which the judgement combines."""

    @property
    def suspect(self) -> bool:
        return self.threshold is not None and self.score > self.threshold


class CannotJudge(Exception):
    """Raised by a detector that lacks what it needs in this round. The message goes on the record."""


class Detector(Protocol):
    name: str

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        """Judge one round. `state` starts empty, may be changed in place, and is saved with the run."""
        ...
