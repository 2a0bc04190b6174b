"""FoolsGold (Fung, Yoon and Beschastnikh, RAID 2020): clients whose histories point the same way.

It finds groups. A lone attacker passes, and honest clients with similar data are accused.
"""

import math

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.baselines.common import narrowed
from fedwarden.strategies.detectors.evidence import CannotJudge, Evidence
from fedwarden.strategies.detectors.geometry import unit
from fedwarden.strategies.detectors.memory import recall, retain
from fedwarden.strategies.updates import Updates

_WIDTH = 4096
_EPSILON = 1e-5
# The published weight, clip(κ·(ln(a / (1 − a)) + 0.5), 0, 1), is zero from here on, whatever κ is.
_ZERO_WEIGHT = 1 / (1 + math.exp(-0.5))


def pardoned_similarity(histories: np.ndarray) -> np.ndarray:
    """Each row's highest cosine with another, scaled down where the other has a closer match of its own."""
    directions = unit(histories)
    cosines = directions @ directions.T
    np.fill_diagonal(cosines, 0)
    closest = cosines.max(axis=1) + _EPSILON
    cosines /= np.maximum(closest[:, None], closest)
    return cosines.max(axis=1).astype(float) * closest


class FoolsGold:
    """Scores 1 − a, where a is a client's distinctness over that of the most distinct client."""

    name = "foolsgold"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        histories = narrowed(updates, _WIDTH)
        histories += recall(state, updates.clients, histories)[0]
        retain(state, updates.clients, histories)
        if len(updates.clients) < 3:
            raise CannotJudge(f"FoolsGold needs 3 clients in a round and has {len(updates.clients)}.")
        similarity = pardoned_similarity(histories)
        distinctness = np.clip(1 - similarity, 0, 1)
        if distinctness.max() < _EPSILON:
            raise CannotJudge("FoolsGold cannot rank the clients: every history has an exact twin.")
        scores = 1 - distinctness / distinctness.max()
        return state, {
            client: Evidence(
                float(score), _ZERO_WEIGHT, f"FoolsGold: its updates follow another's (cosine {cosine:.2f})."
            )
            for client, score, cosine in zip(updates.clients, scores, similarity, strict=True)
        }
