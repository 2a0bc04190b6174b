"""Each finding in a coordinator's words: what was seen, how sure it is, what it did, and what to do."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from fedwarden.figures import counted
from fedwarden.records import RunSummary
from fedwarden.report.clients import Client
from fedwarden.report.history import Grounds, Trail
from fedwarden.report.wording import INNOCENT_CAUSES, figure, percent, round_list
from fedwarden.strategies.judgement.ledger import forfeits

_PLAIN_NAME = re.compile(r"\w[\w .-]{0,63}")
_REASON = '--reason "WHY"'


@dataclass
class Finding:
    client: Client
    title: str = ""
    seen: list[str] = field(default_factory=list)
    sure: str = ""
    model: str = ""
    reward: str = ""
    ask: list[str] = field(default_factory=list)
    actions: list[tuple[str, str]] = field(default_factory=list)
    """When to do it, and the command."""
    evidence: list[Grounds] = field(default_factory=list)


def finding(client: Client, summary: RunSummary, run: Path) -> Finding:
    verdict, trail = client.verdict, client.trail
    found = Finding(client, model=_model(client, summary), reward=_reward(client, summary))
    found.seen = [one.in_words() for one in summary.decisions if one.node_id == verdict.node_id]
    if verdict.decision:
        found.title = "Appeal upheld" if verdict.decision == "appeal" else "Fraud recorded"
    if client.revoked:
        _note(found, "Revoked", grounds := trail.evidence.get("revoked"))
        when = f" in round {grounds.round}" if grounds else ""
        found.seen.append(f"The coordinator revoked its certificate{when}.")
    if verdict.excluded:
        _excluded(found, summary.mode == "observe")
    if verdict.overstated:
        _overstated(found)
    if verdict.unusual and not (verdict.excluded or verdict.overstated):
        _unusual(found)
    found.actions = _actions(client, summary, run)
    return found


def _note(found: Finding, title: str, evidence: Grounds | None, sure: str = "") -> None:
    """The gravest finding comes first, and gives the title and the certainty."""
    found.title, found.sure = found.title or title, found.sure or sure
    found.evidence += [evidence] if evidence else []


def _excluded(found: Finding, observing: bool) -> None:
    verdict, trail = found.client.verdict, found.client.trail
    since = "" if verdict.excluded_since is None else f" since round {verdict.excluded_since}"
    evidence = trail.evidence.get("excluded")
    if verdict.by_hand or (evidence and evidence.text.startswith("Excluded by hand") and not trail.suspect):
        _note(found, f"Excluded{since}", None, "This was a person's decision, not a test's.")
        found.seen.append(evidence.text if evidence else "The coordinator excluded it.")
        return
    title = f"Would be excluded{since}" if observing else f"Excluded{since}"
    _note(found, title, evidence, _certainty(trail))
    when = f"In {round_list(list(trail.suspect))} its" if trail.suspect else "Its"
    found.seen.append(f"{when} updates departed from the others' in the way that poisoned ones do.")
    found.ask.append(INNOCENT_CAUSES["excluded"])


def _certainty(trail: Trail) -> str:
    if not trail.suspect:
        return ""
    first, levels = min(trail.suspect), sorted(trail.suspect.values())
    judged = sum(
        number >= first for status in ("used", "held", "excluded") for number in trail.rounds[status]
    )
    typical = levels[len(levels) // 2]
    strong = len(levels) >= max(3, 0.8 * judged) and typical >= 1.5
    return (
        f"{'Strong' if strong else 'Moderate'}: over the limit in {len(levels):,} of "
        f"{counted(judged, 'round')} from round {first} on, typically at {figure(typical)} times the limit. "
        "The tests show what was sent, not why."
    )


def _overstated(found: Finding) -> None:
    verdict, trail = found.client.verdict, found.client.trail
    fair = verdict.paid_size or verdict.estimated_size
    high = {number: size for number, size in trail.sizes() if fair and size > 1.25 * fair}
    claim = f"In {round_list(list(high))} it reported up to {figure(max(high.values()))}" if high else ""
    if verdict.confirmed_size:
        basis, sure = f"the coordinator established {figure(verdict.confirmed_size)}", ""
    elif trail.flagged or "overstated" in trail.evidence:
        basis = f"its updates suggest about {figure(fair)}"
        flagged = f"The audit flagged it in {round_list(trail.flagged)}. " if trail.flagged else ""
        sure = f"{flagged}The estimate is statistical, and can be half the true size or less."
    else:
        basis = f"otherwise it reported about {figure(fair)}"
        sure = "Certain that its reports disagree, since they are its own. They do not show intent."
    _note(found, "Size overstated", trail.evidence.get("overstated"), sure)
    found.seen.append(
        f"{claim} examples; {basis}." if claim else "It reports more examples than it seems to have."
    )
    found.ask.append(INNOCENT_CAUSES["overstated"])


def _unusual(found: Finding) -> None:
    verdict, trail = found.client.verdict, found.client.trail
    sure = "It is accused of nothing. Honest sites can look like this."
    _note(found, "Unusual", trail.evidence.get("unusual"), sure)
    if trail.unusual or not verdict.paid_size:
        when = f"In {round_list(trail.unusual)} its" if trail.unusual else "Its"
        found.seen.append(f"{when} updates stood out from the others', or pulled against them.")
        found.ask.append(INNOCENT_CAUSES["unusual"])
    if verdict.paid_size:
        high = [number for number, size in trail.sizes() if size > verdict.paid_size]
        found.seen.append(f"The size that it reported in {round_list(high)} could not be confirmed.")
        found.ask.append(INNOCENT_CAUSES["overstated"])


def _model(client: Client, summary: RunSummary) -> str:
    if summary.mode == "observe":
        return "Warden only observed, so all its updates went into the model."
    trail = client.trail
    used, left_out = trail.rounds["used"], trail.rounds["held"] + trail.rounds["excluded"]
    parts = [
        f"Its updates of {round_list(used)} are in the model." if used else "None of its updates was used."
    ]
    if doubtful := sorted(trail.suspect.keys() & used):
        parts.append(f"In {round_list(doubtful)} they were already suspect.")
    if trail.cuts:
        least = min(cut.kept for cut in trail.cuts.values())
        parts.append(f"In {round_list(list(trail.cuts))} its pull was cut, to as little as {percent(least)}.")
    if left_out:
        parts.append(f"Those of {round_list(left_out)} were kept out.")
    return " ".join(parts)


def _reward(client: Client, summary: RunSummary) -> str:
    verdict = client.verdict
    if not summary.clients:
        return "No shares are recorded."
    if verdict.forfeited_share or (forfeits(verdict) and not verdict.audited_share):
        return f"It gets nothing. Its accepted updates would have earned {percent(verdict.forfeited_share)}."
    share = f"It gets {percent(verdict.audited_share)}"
    if not (verdict.paid_size or verdict.overstated):
        return f"{share}: each accepted update is paid in full."
    paid = f", for at most {figure(verdict.paid_size)} examples a round" if verdict.paid_size else ""
    return f"{share}{paid}. Its own reports would give {percent(verdict.reported_share)}."


def _actions(client: Client, summary: RunSummary, run: Path) -> list[tuple[str, str]]:
    verdict = client.verdict
    plain = client.label == verdict.name and _PLAIN_NAME.fullmatch(verdict.name)
    who = f"{shlex.quote(str(run))} {shlex.quote(verdict.name) if plain else verdict.node_id}"
    doubted = verdict.overstated or (verdict.unusual and verdict.paid_size)
    appeal = f"fedwarden appeal {who}{' --size TRUE_SIZE' if doubted else ''} {_REASON}"
    revoked = client.revoked and not verdict.decision
    appeals = [appeal] if client.flagged or doubted or revoked or verdict.decision == "fraud" else []
    if summary.finished:
        actions = [("If it is innocent", command) for command in appeals]
        if not (forfeits(verdict) or revoked):
            actions.append(("If you find a fraud", f"fedwarden fraud {who} {_REASON}"))
        return actions
    order, when = ("readmit", "To let it back in") if verdict.excluded else ("exclude", "To keep it out")
    own_app = f'strategy.{order}({verdict.node_id}, "WHY")'
    actions = [] if revoked else [(when, f"fedwarden {order} {who} {_REASON}" if summary.task else own_app)]
    return actions + [("After the run, to restore its pay", command) for command in appeals]
