"""Stage 2: the chain of detectors. Baselines in front, then the size audit, median-ΔU and its companions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.state_file import State
from fedwarden.strategies.baselines import BASELINES
from fedwarden.strategies.evidence import CannotJudge, Detector, Evidence
from fedwarden.strategies.literal_du import LiteralMedianDU
from fedwarden.strategies.median_du import poison_tests
from fedwarden.strategies.scan import Scan, scan
from fedwarden.strategies.size_audit import SizeFinding, audit_sizes
from fedwarden.strategies.updates import Updates
from fedwarden.warden_settings import WardenSettings

FEWEST_TO_JUDGE = 3


@dataclass
class Findings:
    observed: dict[str, dict[int, Evidence]] = field(default_factory=dict)
    voting: dict[str, dict[int, Evidence]] = field(default_factory=dict)
    rejected: dict[int, str] = field(default_factory=dict)
    """Those that an enforcing baseline keeps out of this round, and why."""
    sizes: dict[int, SizeFinding] = field(default_factory=dict)
    let_through: dict[int, float] = field(default_factory=dict)
    """The share of each over-long update that may count."""
    notes: list[str] = field(default_factory=list)


class Scorer:
    def __init__(self, settings: WardenSettings, own: Sequence[Detector], has_server_data: bool) -> None:
        if settings.baselines.get("quality-inference") == "enforce" and not has_server_data:
            raise FedwardenError(
                "Quality Inference cannot enforce without data on the server: give `accuracy`."
            )
        self._settings = settings
        self._baselines = [
            (BASELINES[name](), mode == "enforce") for name, mode in settings.baselines.items()
        ]
        self._voters = [*([LiteralMedianDU(settings.literal_delta)] if settings.literal_delta else []), *own]
        self.state: State = {}

    def score(self, updates: Updates, found: Scan, believed: Callable[[Findings], np.ndarray]) -> Findings:
        findings = Findings()
        trusted_at_first = updates.trusted
        for detector, enforces in self._baselines:
            evidence = findings.observed[detector.name] = self._ask(detector, updates, findings)
            if enforces:
                updates = _reject(updates, evidence, findings)
        if self._settings.size_audit:
            try:
                self.state["size-audit"], findings.sizes = audit_sizes(self._state_of("size-audit"), updates)
            except CannotJudge as why:
                findings.notes.append(str(why))
        if len(updates.clients) < FEWEST_TO_JUDGE:
            findings.notes.append(
                f"Cannot judge with {len(updates.clients)} clients: it takes {FEWEST_TO_JUDGE}."
            )
        elif not self._settings.literal_delta:
            if (updates.trusted != trusted_at_first).any():
                found = scan(
                    updates.models,
                    [updates.base] * len(updates.models),
                    reference(updates.trusted),
                    updates.seed,
                )
            findings.voting.update(poison_tests(self._state_of("poison"), updates, found, believed(findings)))
        for detector in self._voters:
            findings.voting[detector.name] = self._ask(detector, updates, findings)
        return findings

    def _ask(self, detector: Detector, updates: Updates, findings: Findings) -> dict[int, Evidence]:
        try:
            self.state[detector.name], evidence = detector.score(self._state_of(detector.name), updates)
        except CannotJudge as why:
            findings.notes.append(str(why))
            return {}
        return evidence

    def _state_of(self, name: str) -> State:
        return self.state.setdefault(name, {})


def reference(trusted: np.ndarray) -> np.ndarray:
    """The rows that the median is taken over: the trusted, or all where too few of them replied."""
    return trusted if trusted.sum() >= FEWEST_TO_JUDGE else np.ones_like(trusted)


def _reject(updates: Updates, evidence: dict[int, Evidence], findings: Findings) -> Updates:
    """Take out the worst suspects, as long as most of the round's clients stay."""
    trusted = updates.trusted.copy()
    rows = {client: row for row, client in enumerate(updates.clients)}
    for client in sorted(evidence, key=lambda client: -evidence[client].score):
        if evidence[client].suspect and trusted[rows[client]] and 2 * (trusted.sum() - 1) > len(trusted):
            trusted[rows[client]] = False
            findings.rejected[client] = evidence[client].reason
    return replace(updates, trusted=trusted)
