"""The rounds of a run, folded into what the page needs. Each line of the folder is read once."""

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from fedwarden.cuts import Cut, cuts_in
from fedwarden.records import ClientRound, Event, RoundRecord, Score, Verdict
from fedwarden.run_folder import RunFolder

STATUSES = ("used", "absent", "refused", "held", "excluded")
"""From the least to the most notable."""


class Readings:
    """One quantity by client and round, packed: a long run has millions."""

    def __init__(self) -> None:
        self._packed = array("d")

    def __bool__(self) -> bool:
        return bool(self._packed)

    def add(self, row: int, round: int, value: float, threshold: float | None = None) -> None:
        self._packed.fromlist([row, round, value, math.nan if threshold is None else threshold])

    def columns(self) -> np.ndarray:
        """Rows, rounds, values and thresholds."""
        return np.array(self._packed).reshape(-1, 4).T


@dataclass(frozen=True)
class Grounds:
    """What stood on the record in the round of a verdict."""

    round: int
    text: str
    scores: dict[str, Score]


@dataclass
class Trail:
    """What the rounds say about one client."""

    row: int
    verdict: Verdict
    revoked: bool = False
    suspicion: float | None = None
    scores: dict[str, Score] = field(default_factory=dict)
    rounds: dict[str, list[int]] = field(default_factory=lambda: {status: [] for status in STATUSES})
    """By status."""
    last_reason: dict[str, str] = field(default_factory=dict)
    """By status."""
    last_status: str = ""
    suspect: dict[int, float] = field(default_factory=dict)
    """Its suspicion in the rounds in which that was over 1."""
    unusual: list[int] = field(default_factory=list)
    flagged: list[int] = field(default_factory=list)
    """The rounds in which the size audit flagged it."""
    cuts: dict[int, Cut] = field(default_factory=dict)
    evidence: dict[str, Grounds] = field(default_factory=dict)
    """By the kind of event."""
    _sizes: array = field(default_factory=lambda: array("d"))

    def sizes(self) -> list[tuple[int, float]]:
        """Each round with the size reported in it."""
        return list(zip(map(int, self._sizes[::2]), self._sizes[1::2], strict=True))

    def cut_to(self, part: str) -> dict[int, float]:
        return {round: share for round, cut in self.cuts.items() if (share := getattr(cut, part)) < 1}

    def take_part(self, round: int, client: ClientRound) -> None:
        verdict = self.verdict
        self.rounds[client.status].append(round)
        self.last_status = client.status
        self.scores.update(client.scores)
        if client.reason:
            self.last_reason[client.status] = client.reason
        if client.suspicion is not None:
            self.suspicion = client.suspicion
            if client.suspicion > 1:
                self.suspect[round] = client.suspicion
        if client.reported_size is not None:
            verdict.reported_size, verdict.unusual = client.reported_size, client.unusual
            self._sizes.extend((round, client.reported_size))
        if client.unusual:
            self.unusual.append(round)
        if client.overstated:
            self.flagged.append(round)
        if client.estimated_size is not None:
            verdict.estimated_size = client.estimated_size
        if client.status == "excluded" and not verdict.excluded:
            self._exclude(round, client.reason)
        elif client.status in ("used", "held"):
            self.revoked = False
            if verdict.excluded:
                self._readmit()

    def undergo(self, round: int, event: Event) -> None:
        self.evidence[event.kind] = Grounds(round, event.text, dict(self.scores))
        if event.kind == "excluded":
            self._exclude(round, event.text)
        elif event.kind == "readmitted":
            self._readmit()
        elif event.kind == "overstated":
            self.verdict.overstated = True
            self.verdict.reasons.append(event.text)
        elif event.kind == "revoked":
            self.revoked = True

    def _exclude(self, round: int, reason: str) -> None:
        self.verdict.excluded, self.verdict.excluded_since = True, round
        self.verdict.reasons = [reason] if reason else []

    def _readmit(self) -> None:
        self.verdict.excluded, self.verdict.excluded_since, self.verdict.reasons = False, None, []


class History:
    def __init__(self) -> None:
        self.rounds: list[int] = []
        self.clients: dict[int, Trail] = {}
        self.status = Readings()
        self.suspicion = Readings()
        self.scores: dict[str, Readings] = defaultdict(Readings)
        self.metrics: dict[str, dict[int, float]] = defaultdict(dict)
        self.events: list[tuple[int, Event]] = []
        self.notes: dict[str, list[int]] = defaultdict(list)
        self._bytes_read = 0
        self._last_line = b""

    def caught_up(self, folder: RunFolder, end: int | None = None) -> "History":
        """This history with the folder's new rounds, or a fresh one if a resume rewrote the old ones."""
        history = self
        too_far = end is not None and end < self._bytes_read
        if too_far or (self._last_line and not folder.has_line(self._last_line, ending_at=self._bytes_read)):
            history = History()
        for record, line in folder.stream(history._bytes_read, end):
            history._add(record)
            history._bytes_read += len(line)
            history._last_line = line
        return history

    def rounds_with(self, kind: str) -> list[int]:
        return sorted({round for round, event in self.events if event.kind == kind})

    def latest_notes(self) -> list[tuple[str, list[int]]]:
        return sorted(self.notes.items(), key=lambda note: -note[1][-1])

    def trail(self, node_id: int, name: str) -> Trail:
        if node_id not in self.clients:
            self.clients[node_id] = Trail(len(self.clients), Verdict(node_id=node_id, name=name))
        return self.clients[node_id]

    def _add(self, record: RoundRecord) -> None:
        round = record.round
        self.rounds.append(round)
        for client in record.clients:
            trail = self.trail(client.node_id, client.name)
            trail.take_part(round, client)
            self.status.add(trail.row, round, STATUSES.index(client.status))
            if client.suspicion is not None:
                self.suspicion.add(trail.row, round, client.suspicion, 1.0)
            for detector, score in client.scores.items():
                self.scores[detector].add(trail.row, round, score.value, score.threshold)
        for node_id, cut in cuts_in(record).items():
            self.clients[node_id].cuts[round] = cut
        for event in record.events:
            self.events.append((round, event))
            if event.node_id in self.clients:
                self.clients[event.node_id].undergo(round, event)
        for note in record.notes:
            self.notes[note].append(round)
        for name, value in record.metrics.items():
            self.metrics[name][round] = value
