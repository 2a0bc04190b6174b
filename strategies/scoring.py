"""Stage 2: the chain of detectors. Baselines in front, then the size audit, median-ΔU and its companions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.state_file import State
from fedwarden.strategies.baselines import BASELINES
from fedwarden.strategies.direction import echo, opposition
from fedwarden.strategies.evidence import CannotJudge, Detector, Evidence
from fedwarden.strategies.literal_du import LiteralMedianDU
from fedwarden.strategies.median_du import Residuals
from fedwarden.strategies.novelty import novelty
from fedwarden.strategies.peers import Peers
from fedwarden.strategies.scan import Scan, scan
from fedwarden.strategies.size_audit import SizeFinding, audit_sizes
from fedwarden.strategies.updates import Updates
from fedwarden.warden_settings import WardenSettings

FEWEST_TO_JUDGE = 3
_LONGEST = 1.4
"""An update counts up to this many times the peers' median length, with leeway and allowance for size."""
_UNAUDITED_ALLOWANCE = 1.4
_OWN_NAMES = (
    "size-audit",
    "spreads",
    "origin",
    "median-du",
    "distance",
    "persistent",
    "opposition",
    "echo",
    "novelty",
)

ByClient = dict[int, Evidence]


@dataclass
class Findings:
    observed: dict[str, ByClient] = field(default_factory=dict)
    voting: dict[str, ByClient] = field(default_factory=dict)
    rejected: dict[int, str] = field(default_factory=dict)
    """Those that an enforcing baseline keeps out of this round, and why."""
    sizes: dict[int, SizeFinding] = field(default_factory=dict)
    let_through: dict[int, float] = field(default_factory=dict)
    """The share of each over-long update that may count."""
    allowances: dict[int, float] = field(default_factory=dict)
    """By how much each client's size widened its thresholds."""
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
        names = [*_OWN_NAMES, *BASELINES, *(detector.name for detector in own)]
        if taken := [detector.name for detector in own if names.count(detector.name) > 1]:
            raise FedwardenError(f"there is already a detector named {taken[0]!r}")
        self._settings = settings
        self._baselines = [
            (BASELINES[name](), mode == "enforce") for name, mode in settings.baselines.items()
        ]
        self._voters = [*([LiteralMedianDU(settings.literal_delta)] if settings.literal_delta else []), *own]
        self.state: State = {}

    def score(
        self, updates: Updates, found: Scan, position: np.ndarray, audited: Mapping[int, SizeFinding]
    ) -> Findings:
        """Run the chain. `position` is the sent model's sketch, and `audited` the audit's earlier findings."""
        findings = Findings()
        trusted_at_first = updates.trusted
        for detector, enforces in self._baselines:
            findings.observed[detector.name] = self._ask(detector, updates, findings)
            if enforces:
                updates = _reject(updates, findings.observed[detector.name], findings)
        if self._settings.size_audit:
            try:
                self.state["size-audit"], findings.sizes = audit_sizes(self._state_of("size-audit"), updates)
            except CannotJudge as why:
                findings.notes.append(str(why))
        travelled = position - self.state.setdefault("origin", position)
        if len(updates.clients) < FEWEST_TO_JUDGE:
            findings.notes.append(
                f"Warden cannot judge a round with fewer than {FEWEST_TO_JUDGE} usable replies."
            )
        elif not self._settings.literal_delta:
            if (updates.trusted != trusted_at_first).any():
                origins = [updates.base] * len(updates.models)
                found = scan(updates.models, origins, reference(updates.trusted), updates.seed)
            self._test_for_poison(updates, found, travelled, {**audited, **findings.sizes}, findings)
        for detector in self._voters:
            findings.voting[detector.name] = self._ask(detector, updates, findings)
        return findings

    def _test_for_poison(
        self,
        updates: Updates,
        found: Scan,
        travelled: np.ndarray,
        audited: Mapping[int, SizeFinding],
        findings: Findings,
    ) -> None:
        without = self._settings.without
        audits = [audited.get(client) for client in updates.clients]
        sizes = [
            min(a.estimate, s) if a and a.overstated else s
            for a, s in zip(audits, updates.sizes, strict=True)
        ]
        believed = np.ones(len(sizes)) if "size-allowance" in without else np.array(sizes, float)
        peers = Peers(self._state_of("spreads"), updates, reference(updates.trusted), believed)
        residuals = Residuals(updates, found, peers)
        tests = {
            "median-du": residuals.peak,
            "distance": residuals.distance,
            "persistent": lambda: residuals.persistent(self._state_of("persistent")),
            "opposition": lambda: opposition(updates, found, peers, travelled),
            "echo": lambda: echo(self._state_of("echo"), updates, peers),
            "novelty": lambda: novelty(self._state_of("novelty"), updates, peers),
        }
        findings.voting.update((name, test()) for name, test in tests.items() if name not in without)
        findings.allowances = dict(zip(updates.clients, peers.allowance.tolist(), strict=True))
        if "clipping" not in without:
            lengths = (updates.norms / peers.usual_norm).clip(0.25)
            awaits_audit = np.array([self._settings.size_audit and audit is None for audit in audits])
            allowance = np.where(
                awaits_audit, peers.allowance.clip(max=_UNAUDITED_ALLOWANCE), peers.allowance
            )
            longest = _LONGEST * np.exp(peers.leeway("length", np.log(lengths))) * allowance
            shares = zip(updates.clients, (longest / lengths).tolist(), strict=True)
            findings.let_through = {client: share for client, share in shares if share < 1}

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
