"""Every client's standing, and how a round's cases change it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from fedwarden.records import ClientRound, Event
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.judgement.standing import Standing
from fedwarden.strategies.judgement.suspicion import Case
from fedwarden.strategies.judgement.voting import Votes
from fedwarden.strategies.judgement.weighing import cut
from fedwarden.warden_settings import WardenSettings

_OUTWEIGHS = "It is larger than most, and its updates differ in direction from the rest."


class Roll:
    """The tests presume an honest majority, so they never put out half of the clients."""

    def __init__(
        self, settings: WardenSettings, standings: Mapping[int, Standing], events: list[Event]
    ) -> None:
        self._settings, self.standings, self.events = settings, defaultdict(Standing, standings), events
        self._protected = set(map(str, settings.never_exclude))
        self._heard = sum(standing.reported_size is not None for standing in standings.values())
        self._voted_out = sum(standing.votes.excluded for standing in standings.values())

    def report(self, client: int, size: float) -> None:
        self._heard += self.standings[client].reported_size is None
        self.standings[client].reported_size = size

    def audit(self, client: int, finding: Evidence) -> None:
        standing = self.standings[client]
        if finding.suspect and not standing.overstated:
            self.events.append(Event(kind="overstated", node_id=client, text=finding.reason))
        standing.size_score, standing.overstated = finding.score, finding.reason if finding.suspect else ""
        standing.estimate = None if finding.threshold is None else finding.estimate

    def exclude(self, client: int, reason: str, round: int) -> None:
        standing = self.standings[client]
        standing.barred, standing.excluded_since = reason, standing.excluded_since or round
        self.events.append(Event(kind="excluded", node_id=client, text=f"Excluded by hand: {reason}"))

    def readmit(self, client: int, reason: str) -> None:
        standing = self.standings[client]
        standing.vouched |= standing.votes.excluded or standing.unusual
        self._voted_out -= standing.votes.excluded
        standing.barred, standing.excluded_since, standing.votes = None, None, Votes()
        standing.owed = 0
        self.events.append(Event(kind="readmitted", node_id=client, text=f"Readmitted by hand: {reason}"))

    def decide(
        self, round: int, cases: Mapping[int, Case], rejected: Mapping[int, str]
    ) -> tuple[dict[int, ClientRound], dict[int, float]]:
        """Each client's entry, and the share of its weight that each one that is used keeps."""
        worst_first = sorted(cases, key=lambda client: -(cases[client].suspicion or 0))
        for client in worst_first:
            self._vote(round, client, cases[client])
        out = {client for client in cases if self.standings[client].votes.excluded} | set(rejected)
        gross = [c for c in worst_first if self._is_gross(c, cases[c]) and c not in out]
        room = max(0, (len(cases) - 1) // 2 - len(out)) if self._settings.has("holding") else 0
        held = {c: "" if cases[c].against else cases[c].why_bounded for c in gross[:room]} | dict(rejected)
        decided = {client: self._enter(round, client, cases[client], held.get(client)) for client in cases}
        return (
            {client: entry for client, (entry, _) in decided.items()},
            {client: kept for client, (entry, kept) in decided.items() if entry.status == "used"},
        )

    def _is_gross(self, client: int, case: Case) -> bool:
        """Straight after a suspect round, it is enough to be too long."""
        relapsed = case.overlong and any(self.standings[client].votes.recent[-2:])
        return (case.gross or relapsed) and not self._spared(client)

    def _spared(self, client: int) -> bool:
        standing = self.standings[client]
        return standing.vouched or not self._protected.isdisjoint((str(client), standing.name))

    def _vote(self, round: int, client: int, case: Case) -> None:
        standing, suspicion = self.standings[client], case.suspicion
        standing.judged |= suspicion is not None
        standing.evidence = " ".join(case.against) or standing.evidence
        was_excluded, was_voted_out = standing.excluded, standing.votes.excluded
        if self._spared(client):
            standing.votes = Votes()
        elif suspicion is not None and (was_voted_out or self._voted_out < (self._heard - 1) // 2):
            standing.votes.add_to_interval(suspicion, self._settings.interval)
            if self._settings.has("fast-vote"):
                standing.votes.add_to_window(bool(case.against))
        self._voted_out += standing.votes.excluded - was_voted_out
        if standing.excluded and not was_excluded:
            standing.excluded_since, standing.remark = round, ""
            self.events.append(Event(kind="excluded", node_id=client, text=" ".join(standing.why_excluded())))
        elif was_excluded and not standing.excluded:
            standing.excluded_since, standing.remark = None, f"Round {round}: readmitted."
            self.events.append(Event(kind="readmitted", node_id=client, text="It looks ordinary again."))

    def _enter(self, round: int, client: int, case: Case, held: str | None) -> tuple[ClientRound, float]:
        standing, was_unusual = self.standings[client], self.standings[client].unusual
        used, enforced = held is None and not standing.excluded, self._settings.mode == "enforce"
        clipping = used and self._settings.has("clipping")
        share, kept = cut(case.length, case.allowed) if clipping else (1, 1)
        why, reasons = case.why_bounded if share * kept < 1 else _OUTWEIGHS, [held or "", *case.against]
        bounded = not used or share * kept < 1
        kept = min(kept, case.weight) if clipping else kept
        if share * kept < 1:
            standing.evidence = " ".join(case.against) or why
            reasons = [standing.evidence, _describe_cut(share, kept, enforced)]
        elif not (used or standing.excluded):
            standing.evidence = " ".join(filter(None, reasons))
            standing.remark = (
                f"Round {round}: {'' if enforced else 'it would be '}held back. {standing.evidence}"
            )
        if not standing.excluded:
            standing.count(bounded)
        if standing.unusual and not was_unusual:
            self.events.append(Event(kind="unusual", node_id=client, text=" ".join(standing.why_unusual())))
        scores: dict[str, Any] = {
            name: {"value": one.score, "threshold": one.threshold}
            for name, one in case.evidence.items()
            if one.score == one.score  # NaN is a reading that could not be taken.
        }
        return ClientRound(
            node_id=client,
            name=standing.shown_as(client),
            status="used" if used else "excluded" if standing.excluded else "held",
            reason=" ".join(filter(None, reasons)),
            scores=scores,
            suspicion=case.suspicion,
            reported_size=standing.reported_size,
            estimated_size=standing.estimate,
            clipped_to=share,
            unusual=standing.unusual and not standing.excluded,
            overstated=bool(standing.overstated),
        ), kept


def _describe_cut(share: float, kept: float, enforced: bool) -> str:
    parts = [f"{part:.0%} of its {what}" for part, what in ((share, "update"), (kept, "weight")) if part < 1]
    return f"It {'keeps' if enforced else 'would keep'} {' and '.join(parts)}."
