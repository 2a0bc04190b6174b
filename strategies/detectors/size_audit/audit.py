"""The audit's memory from round to round."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import CannotJudge
from fedwarden.strategies.detectors.size_audit.judgement import Judgement, Profiles, judge
from fedwarden.strategies.detectors.size_audit.marks import Mark, measure
from fedwarden.strategies.detectors.size_audit.signatures import SHORT, SIGNATURES, expectations
from fedwarden.strategies.detectors.size_audit.slices import FEWEST_WEIGHTS, choose_blocks, cut, is_patterned
from fedwarden.strategies.updates import Updates

FEWEST_CLIENTS = 4
FEWEST_ROUNDS = 3
_MEMORY = 12
"""A client's marks are averaged over about this many of its rounds."""
_FEWEST_PEERS = 200
"""Absent clients serve as peers, the most recent first, until there are this many."""
_NEW_SIZE = np.log(1.5)
_READINGS = 30


@dataclass(frozen=True)
class SizeFinding:
    score: float
    """About 0 for an honest client, and over 4.8 for one that is flagged."""
    overstated: bool
    estimate: int
    reason: str
    took_the_steps: bool = False
    """Its updates are as long as they are from training, and were not stretched."""
    by_shape: bool = False
    """It is flagged for how its updates compare with the others', and not for being too short."""


def audit_sizes(
    state: State, updates: Updates, *, fixed_steps: bool = False
) -> tuple[State, dict[int, SizeFinding]]:
    """Findings for this round's clients that have sent enough updates. `state` changes in place.

    `fixed_steps` says that all are known to take equally many steps, which only unequal sizes would show.
    """
    present, files = observe(state, updates), state["clients"]
    rows = [row for row, file in enumerate(present) if file["rounds"] >= FEWEST_ROUNDS]
    if not rows:
        raise CannotJudge(
            f"The size audit needs {FEWEST_ROUNDS} updates from a client, sent in rounds with others."
        )
    absent = [
        file for file in files.values() if file["seen"] != updates.round and file["rounds"] >= FEWEST_ROUNDS
    ]
    absent.sort(key=lambda file: -file["seen"])
    compared = [present[row] for row in rows] + absent[: max(0, _FEWEST_PEERS - len(rows))]
    judgement = _judge(state, compared, fixed_steps)
    if judgement.blind and not any(file["flagged"] for file in compared) and not judgement.overstated.any():
        raise CannotJudge(
            "The size audit cannot judge: updates do not grow with size, as with a fixed number of steps."
        )
    findings = {}
    for index, row in enumerate(rows):
        finding = _finding(judgement, index, present[row]["size"], int(updates.sizes[row]))
        findings[updates.clients[row]], present[row]["flagged"] = finding, finding.overstated
        if judgement.readings is not None:
            _keep(present[row], float(judgement.readings[index]))
    return state, findings


def start_afresh(state: State, excluded: Collection[int]) -> bool:
    """Forget what the others' updates showed beside a faction that is now excluded. Say whether it did.

    Readmission does not lower the count, so attackers cannot keep the audit from ever judging.
    """
    files = state.get("clients", {})
    if not (files and len(excluded) - state.get("excluded", 0) >= max(2, 0.3 * len(files))):
        return False
    state["excluded"] = len(excluded)
    state["clients"] = {client: file for client, file in files.items() if int(client) in excluded}
    return True


def _keep(file: State, reading: float) -> None:
    """Only the first readings of a report, and only while the model follows the client: the rest blur."""
    total, count = file.get("readings", (0.0, 0))
    if count < (_READINGS if file["trusted"] else 1):
        file["readings"] = [total + reading, count + 1]


def observe(state: State, updates: Updates) -> list[State]:
    """Fold this round into each client's mean log size and mean marks, and return those clients' files."""
    if not state.get("blocks"):
        state["blocks"] = choose_blocks(updates)
        state["patterned"] = any(is_patterned(cut(updates, block)) for block in state["blocks"])
    if not state["blocks"]:
        raise CannotJudge(f"The size audit needs {FEWEST_WEIGHTS} weights that most clients change.")
    files = state.setdefault("clients", {})
    present = [files.setdefault(str(client), {"rounds": 0, "flagged": False}) for client in updates.clients]
    _fold_in(state, present, updates)
    return present


def _fold_in(state: State, present: list[State], updates: Updates) -> None:
    peers = updates.trusted if updates.trusted.any() else ~updates.trusted
    marks, departures = measure(state["blocks"], [file.get("departure") for file in present], updates, peers)
    for file, departure, trusted in zip(present, departures, updates.trusted, strict=True):
        file.update(
            departure=departure.copy(), trusted=bool(trusted), seen=updates.round, rounds=file["rounds"] or 1
        )
    measured = ~np.isnan(marks).any(axis=1)
    if len(present) < 2 or not (measured & peers).any():
        return
    sizes = np.log(updates.sizes.astype(float))
    # Marks drift as training goes on and as the sample changes. What all share in a round is taken out.
    nothing = np.zeros(len(Mark))
    intercept, slope = state.setdefault("line", np.stack([nothing, expectations(nothing).slope]))
    expected = np.array(
        [file.get("marks", intercept + slope * size) for file, size in zip(present, sizes, strict=True)]
    )
    shared = np.median((marks - expected)[measured & peers], axis=0)
    level = state.get("level", shared)
    state["level"] = level + (shared - level) / min(state.get("rounds", 0) + 1, _MEMORY)
    state["rounds"] = state.get("rounds", 0) + 1
    for row in np.flatnonzero(measured):
        file = present[row]
        size = file.get("size", sizes[row])
        changed = abs(sizes[row] - size) > _NEW_SIZE
        if changed:
            file.pop("readings", None)
            # A flagged client that owns up has had this size all along.
            size = min(size, sizes[row]) if file["flagged"] else size
        share = 1 / min(file["rounds"], 2 if changed else _MEMORY)
        file["size"] = float(size + share * (sizes[row] - size))
        file["marks"] = expected[row] + share * (marks[row] - shared - expected[row])
        file["rounds"] += 1


def profiles(state: State, compared: list[State]) -> Profiles:
    sizes, marks, trusted, flagged, rounds = (
        np.array([file[field] for file in compared])
        for field in ("size", "marks", "trusted", "flagged", "rounds")
    )
    if trusted.sum() < FEWEST_CLIENTS:
        raise CannotJudge(
            f"The size audit needs {FEWEST_CLIENTS} trusted clients with {FEWEST_ROUNDS} updates each, "
            f"and has {trusted.sum()}."
        )
    noise = 1 + 2 / (rounds - 1).clip(max=_MEMORY)
    certainty = np.sqrt(np.median(noise) / noise).clip(max=1)
    totals, counts = np.array([file.get("readings", (np.nan, 1)) for file in compared]).T
    return Profiles(sizes, marks + state["level"], trusted, flagged, certainty, totals / counts)


def _judge(state: State, compared: list[State], fixed_steps: bool) -> Judgement:
    clients = profiles(state, compared)
    judgement = judge(clients, fixed_steps=fixed_steps, patterned=state["patterned"])
    intercepts = clients.marks - state["level"] - np.outer(clients.sizes, judgement.slopes)
    state["line"] = np.stack([np.median(intercepts[clients.trusted], axis=0), judgement.slopes])
    return judgement


def _finding(judgement: Judgement, index: int, mean_log_size: float, reported: int) -> SizeFinding:
    score = float(judgement.scores[index])
    estimate = max(1, round(np.exp(mean_log_size - max(judgement.log_factors[index], -1))))
    stepped = judgement.stepped is not None and bool(judgement.stepped[index])
    # The means lag behind a report that has just been put right.
    if judgement.overstated[index] and estimate < 0.8 * reported:
        signature = SIGNATURES[judgement.signatures[index]]
        reason = (
            f"It reports {reported:,} examples, but its updates suggest about {estimate:,}: "
            f"they {signature.sign} (score {score:.1f})."
        )
        return SizeFinding(score, True, estimate, reason, stepped, by_shape=signature is not SHORT)
    reason = f"Its updates do not rule out the {reported:,} examples that it reports."
    return SizeFinding(score, False, estimate, reason, stepped)
