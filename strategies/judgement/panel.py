"""The detectors that the settings ask for, heard in order."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name

from fedwarden.errors import FedwardenError
from fedwarden.state_file import State
from fedwarden.strategies.detectors import registry
from fedwarden.strategies.detectors.evidence import CannotJudge, Detector, Evidence
from fedwarden.strategies.detectors.literal_du import LiteralMedianDU
from fedwarden.strategies.updates import FEWEST_TO_JUDGE, Updates
from fedwarden.warden_settings import WardenSettings

COMBINED = "poison"
"""The name under which the combined readings stand beside the detectors' own scores."""


@dataclass
class Hearing:
    evidence: dict[int, dict[str, Evidence]]
    """By client, then by detector."""
    rejected: dict[int, str] = field(default_factory=dict)
    """Those that an enforcing baseline keeps out of this round, and why."""
    notes: list[str] = field(default_factory=list)


class Panel:
    def __init__(self, settings: WardenSettings, own: Sequence[Detector], has_server_data: bool) -> None:
        if settings.baselines.get("quality-inference") == "enforce" and not has_server_data:
            raise FedwardenError(
                "Quality Inference cannot enforce without data on the server: give `accuracy`"
            )
        names = [COMBINED, *registry.DETECTORS, *(detector.name for detector in own)]
        if taken := [detector.name for detector in own if names.count(detector.name) > 1]:
            raise FedwardenError(f"there is already a detector named {taken[0]!r}")
        self.state: State = {}
        self._settings = settings
        self._first = self._built([*settings.baselines, *registry.names("size") * settings.size_audit])
        self._centre = [] if settings.literal_delta else self._built(registry.names("centre"))
        self._companions = self._built([name for name in registry.names("companion") if settings.has(name)])
        self._last = [*([LiteralMedianDU(settings.literal_delta)] if settings.literal_delta else []), *own]

    def hear(self, updates: Updates) -> tuple[Updates, Hearing]:
        """Also returns the updates, with no trust in those that a baseline rejected or that stood still."""
        hearing = Hearing({client: {} for client in updates.clients})
        for detector in self._first:
            evidence = self._ask(detector, updates, hearing)
            if self._settings.baselines.get(detector.name) == "enforce":
                updates = _reject(updates, evidence, hearing)
        if len(updates.clients) < FEWEST_TO_JUDGE:
            hearing.notes.append(f"Warden cannot judge with fewer than {FEWEST_TO_JUDGE} clients in a round.")
        else:
            moving = updates.trusted & (updates.norms > 0)
            if FEWEST_TO_JUDGE <= moving.sum() < updates.trusted.sum():  # No change says nothing of training.
                updates = replace(updates, trusted=moving)
            for detector in self._centre:
                self._ask(detector, updates, hearing)
            # Directions compare only among clients that were sent the same model.
            for cohort in updates.cohorts():
                for detector in self._companions if len(cohort.clients) >= FEWEST_TO_JUDGE else ():
                    self._ask(detector, cohort, hearing)
        for detector in self._last:
            self._ask(detector, updates, hearing)
        return updates, hearing

    def _built(self, names: Sequence[str]) -> list[Detector]:
        kinds = (resolve_name(f"{registry.__package__}.{registry.DETECTORS[name].home}") for name in names)
        return [kind(self._settings) if inspect.signature(kind).parameters else kind() for kind in kinds]

    def _ask(self, detector: Detector, updates: Updates, hearing: Hearing) -> dict[int, Evidence]:
        try:
            state = self.state.setdefault(detector.name, {})
            self.state[detector.name], evidence = detector.score(state, updates)
        except CannotJudge as why:
            hearing.notes += why.args[:1]
            return {}
        for client in evidence.keys() & hearing.evidence.keys():
            hearing.evidence[client][detector.name] = evidence[client]
        return evidence


def _reject(updates: Updates, evidence: dict[int, Evidence], hearing: Hearing) -> Updates:
    """Take out the worst suspects, as long as most of the round's clients stay."""
    trusted = updates.trusted.copy()
    rows = {client: row for row, client in enumerate(updates.clients)}
    for client in sorted(evidence, key=lambda client: -evidence[client].score):
        if evidence[client].suspect and trusted[rows[client]] and 2 * (trusted.sum() - 1) > len(trusted):
            trusted[rows[client]] = False
            hearing.rejected[client] = evidence[client].reason
    return updates if (trusted == updates.trusted).all() else replace(updates, trusted=trusted)
