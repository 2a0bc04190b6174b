"""Stage 2: the chain of detectors. Baselines in front, then the size audit, median-ΔU and its companions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.state_file import State
from fedwarden.strategies.detectors.baselines import BASELINES
from fedwarden.strategies.detectors.evidence import CannotJudge, Detector, Evidence
from fedwarden.strategies.detectors.literal_du import LiteralMedianDU
from fedwarden.strategies.detectors.poison_tests import TESTS, look_for_poison
from fedwarden.strategies.detectors.size_audit import SizeFinding, audit_sizes
from fedwarden.strategies.judgement.triggers import Trigger
from fedwarden.strategies.scan.one_pass import Scan, rescan
from fedwarden.strategies.updates import Updates
from fedwarden.warden_settings import WardenSettings

FEWEST_TO_JUDGE = 3

ByClient = dict[int, Evidence]


@dataclass
class Findings:
    observed: dict[str, ByClient] = field(default_factory=dict)
    voting: dict[str, ByClient] = field(default_factory=dict)
    rejected: dict[int, str] = field(default_factory=dict)
    """Those that an enforcing baseline keeps out of this round, and why."""
    sizes: dict[int, SizeFinding] = field(default_factory=dict)
    let_through: dict[int, float] = field(default_factory=dict)
    allowances: dict[int, float] = field(default_factory=dict)
    unproven: set[int] = field(default_factory=set)
    discounts: dict[int, float] = field(default_factory=dict)
    triggers: dict[int, Trigger] = field(default_factory=dict)
    """These five are as in `poison_tests.Outcome`."""
    notes: list[str] = field(default_factory=list)

    def votes_on(self, client: int) -> list[Evidence]:
        return [evidence[client] for evidence in self.voting.values() if client in evidence]

    def suspicion(self, client: int) -> float | None:
        """The highest score as a multiple of its threshold, or None where no test could judge."""
        multiples = (
            evidence.score / evidence.threshold if evidence.threshold > 0 else 2.0 * evidence.suspect
            for evidence in self.votes_on(client)
            if evidence.threshold is not None
        )
        return max(multiples, default=None)


def reference(trusted: np.ndarray) -> np.ndarray:
    """The rows that the median is taken over: the trusted, or all where too few of them replied."""
    return trusted if trusted.sum() >= FEWEST_TO_JUDGE else np.ones_like(trusted)


class Scorer:
    def __init__(self, settings: WardenSettings, own: Sequence[Detector], has_server_data: bool) -> None:
        if settings.baselines.get("quality-inference") == "enforce" and not has_server_data:
            raise FedwardenError(
                "Quality Inference cannot enforce without data on the server: give `accuracy`"
            )
        names = ["size-audit", "poison", *TESTS, *BASELINES, *(detector.name for detector in own)]
        if taken := [detector.name for detector in own if names.count(detector.name) > 1]:
            raise FedwardenError(f"there is already a detector named {taken[0]!r}")
        self._settings = settings
        self._baselines = [
            (BASELINES[name](), mode == "enforce") for name, mode in settings.baselines.items()
        ]
        self._voters = [*([LiteralMedianDU(settings.literal_delta)] if settings.literal_delta else []), *own]
        self.state: State = {}

    def score(
        self, updates: Updates, found: Scan, travelled: np.ndarray, audited: Mapping[int, SizeFinding]
    ) -> Findings:
        """Run the chain. `travelled` sketches the model's path; `audited` holds earlier findings."""
        findings = Findings()
        trusted_at_first = updates.trusted
        for detector, enforces in self._baselines:
            findings.observed[detector.name] = self._ask(detector, updates, findings)
            if enforces:
                updates = _reject(updates, findings.observed[detector.name], findings)
        if self._settings.size_audit:
            try:
                self.state["size-audit"], findings.sizes = audit_sizes(
                    self._state_of("size-audit"), updates, fixed_steps=self._settings.fixed_steps
                )
            except CannotJudge as why:
                findings.notes.append(str(why))
        if len(updates.clients) < FEWEST_TO_JUDGE:
            findings.notes.append(
                f"Warden cannot judge with fewer than {FEWEST_TO_JUDGE} clients in a round."
            )
        elif not self._settings.literal_delta:
            rows = reference(updates.trusted)
            if (updates.trusted != trusted_at_first).any():
                found = rescan(updates, rows)
            audits = [findings.sizes.get(client) or audited.get(client) for client in updates.clients]
            outcome = look_for_poison(
                self._state_of("poison"), updates, found, rows, travelled, audits, self._settings
            )
            findings.voting.update(outcome.evidence)
            findings.allowances = dict(zip(updates.clients, outcome.allowances.tolist(), strict=True))
            findings.let_through = dict(zip(updates.clients, outcome.let_through.tolist(), strict=True))
            findings.discounts = dict(zip(updates.clients, outcome.discounts.tolist(), strict=True))
            findings.triggers = outcome.triggers
            findings.unproven = set(compress(updates.clients, outcome.unproven))
        for detector in self._voters:
            findings.voting[detector.name] = self._ask(detector, updates, findings)
        return findings

    def _ask(self, detector: Detector, updates: Updates, findings: Findings) -> ByClient:
        try:
            self.state[detector.name], evidence = detector.score(self._state_of(detector.name), updates)
        except CannotJudge as why:
            findings.notes.append(str(why))
            return {}
        return evidence

    def _state_of(self, name: str) -> State:
        return self.state.setdefault(name, {})


def _reject(updates: Updates, evidence: ByClient, findings: Findings) -> Updates:
    """Take out the worst suspects, as long as most of the round's clients stay."""
    trusted = updates.trusted.copy()
    rows = {client: row for row, client in enumerate(updates.clients)}
    for client in sorted(evidence, key=lambda client: -evidence[client].score):
        if evidence[client].suspect and trusted[rows[client]] and 2 * (trusted.sum() - 1) > len(trusted):
            trusted[rows[client]] = False
            findings.rejected[client] = evidence[client].reason
    return replace(updates, trusted=trusted)
