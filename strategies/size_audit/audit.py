"""Compare each reported size with the size that the length of the client's updates suggests."""

from dataclasses import dataclass

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.evidence import CannotJudge
from fedwarden.strategies.updates import Updates


@dataclass(frozen=True)
class SizeFinding:
    score: float
    overstated: bool
    estimate: int
    reason: str


def audit_sizes(state: State, updates: Updates) -> tuple[State, dict[int, SizeFinding]]:
    lengths = np.log(updates.norms.clip(1e-30))
    for client, length in zip(updates.clients, lengths - np.median(lengths), strict=True):
        state[str(client)] = [*state.get(str(client), [])[-9:], float(length)]
    if updates.trusted.sum() < 4 or max(len(state[str(client)]) for client in updates.clients) < 3:
        raise CannotJudge("The size audit needs 4 trusted clients and 3 rounds.")
    lengths = np.array([np.median(state[str(client)]) for client in updates.clients])
    excess = np.log(updates.sizes.astype(float)) - 1.5 * lengths
    excess -= np.median(excess[updates.trusted])
    findings = {}
    for client, size, score in zip(updates.clients, updates.sizes, excess, strict=True):
        estimate = max(1, round(size * np.exp(-max(score, 0))))
        reason = f"It reports {size} examples, but its updates suggest about {estimate}."
        findings[client] = SizeFinding(float(score), bool(score > np.log(4)), estimate, reason)
    return state, findings
