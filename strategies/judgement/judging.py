"""Stage 3 for a whole round: who is used, who is held back, and who is excluded or readmitted."""

from collections.abc import Mapping

from fedwarden.records import ClientRound, Event, Score
from fedwarden.strategies.admission import Admitted
from fedwarden.strategies.detectors.faction import is_faction
from fedwarden.strategies.judgement.scoring import Findings
from fedwarden.strategies.judgement.standing import Standing
from fedwarden.warden_settings import WardenSettings

_STILL_NEAR = 0.8
"""After a suspect round, this much suspicion holds an update back. One that slips in would cost a repair."""


def judge_round(
    round: int,
    admitted: Mapping[int, Admitted],
    findings: Findings,
    standings: Mapping[int, Standing],
    settings: WardenSettings,
) -> tuple[dict[int, ClientRound], list[Event]]:
    """Update `standings`. The tests presume an honest majority, so they never put out half of the clients."""
    entries, events = {}, []
    suspicions = {client: findings.suspicion(client) for client in admitted}
    heard = sum(standing.reported_size is not None for standing in standings.values())
    exclusions_left = (heard - 1) // 2 - sum(standing.votes.excluded for standing in standings.values())
    voted_out = sum(standings[client].votes.excluded for client in admitted)
    holds_left = (len(admitted) - 1) // 2 - len(findings.rejected) - voted_out
    suspects = {c for c in admitted if (suspicions[c] or 0) > 1 and not standings[c].excluded}
    # A faction skews the audit's consensus, so that the rest seem to agree too little.
    framed = admitted.keys() - suspects if is_faction(len(suspects), len(admitted)) else set()
    for client in sorted(admitted, key=lambda client: -(suspicions[client] or 0)):
        standing, reply, suspicion = standings[client], admitted[client], suspicions[client]
        if (audit := findings.sizes.get(client)) and not (audit.by_shape and client in framed):
            if audit.overstated and not standing.overstated:
                events.append(Event(kind="overstated", node_id=client, text=audit.reason))
            standing.audit = audit
        against = [evidence.reason for evidence in findings.votes_on(client) if evidence.suspect]
        # A giant may be honest: until its size is confirmed, it is at worst held back.
        awaits_audit = client in findings.unproven
        if awaits_audit and (against or findings.let_through[client] < 1):
            against.append("Only its reported size could explain that update, and it is not yet confirmed.")
        standing.evidence = against or standing.evidence
        was_excluded, was_voted_out = standing.excluded, standing.votes.excluded
        standing.judged |= suspicion is not None
        still_near = standing.votes.recent[-1:] == [True] and (suspicion or 0) > _STILL_NEAR
        votes = suspicion is not None and not (awaits_audit or standing.vouched)
        if votes and (was_voted_out or exclusions_left > 0):
            standing.votes.add_to_interval(suspicion or 0, settings.interval)
            if settings.has("fast-vote"):
                standing.votes.add_to_window(bool(against))
            exclusions_left -= standing.votes.excluded - was_voted_out
            holds_left -= standing.votes.excluded - was_voted_out
        if standing.excluded != was_excluded:
            events.append(_change(round, client, standing))
        if still_near and not (against or standing.excluded):
            against = ["Its last update was suspect, and this one is still near a threshold."]
        held = client in findings.rejected
        if (
            against
            and settings.has("holding")
            and holds_left > 0
            and not (held or standing.excluded or standing.vouched)
        ):
            held, holds_left = True, holds_left - 1
        standing.count(round, reply)
        rejection = [findings.rejected[client]] if client in findings.rejected else []
        if (kept := findings.discounts.get(client, 1)) < 1 and not (held or standing.excluded):
            rejection.append(f"It keeps {kept:.0%} of its weight: its updates and the others' conflict.")
            standing.remark = f"Round {round}: {rejection[-1]}"
        entries[client] = ClientRound(
            node_id=client,
            name=standing.name,
            status="excluded" if standing.excluded else "held" if held else "used",
            reason=" ".join([*rejection, *against, *([standing.remark] if reply.remarks else [])]),
            scores={
                name: Score(value=evidence[client].score, threshold=evidence[client].threshold)
                for name, evidence in (findings.voting | findings.observed).items()
                if client in evidence
            },
            suspicion=suspicion,
            reported_size=reply.size,
            estimated_size=standing.audit.estimate if standing.audit else None,
        )
        if held and not standing.excluded:
            standing.remark = f"Round {round}: held back. {' '.join([*rejection, *against])}"
    return entries, events


def _change(round: int, client: int, standing: Standing) -> Event:
    if standing.excluded:
        standing.excluded_since, standing.remark = round, ""
        return Event(kind="excluded", node_id=client, text=" ".join(standing.why_excluded()))
    standing.excluded_since, standing.remark = None, f"Round {round}: readmitted."
    return Event(kind="readmitted", node_id=client, text="Its scores are back under the thresholds.")
