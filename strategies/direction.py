"""Readings of where an update points, for attackers whose updates have an ordinary length."""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.evidence import Evidence
from fedwarden.strategies.peers import Peers, agreement, dot, length, recall, retain
from fedwarden.strategies.updates import Updates

_BACKWARDS = 0.15
_OPPOSITION_MARGIN = 0.3
_ECHO_MARGIN, _ECHO_PER_SIZE, _ECHO_MEMORY = 0.2, 0.15, 0.5


def opposition(updates: Updates, peers: Peers, travelled: np.ndarray) -> dict[int, Evidence]:
    """How hard a client pulls back along the path that training has taken.

    Blending in a fixed model does that, as does a flipped sign, long before the update grows large.
    """
    path = travelled + peers.medians
    backwards = -dot(updates.sketches, path) / length(path) / peers.usual_norm
    threshold = max(
        _BACKWARDS + 3 * peers.chance,
        peers.median(backwards) + _OPPOSITION_MARGIN + peers.leeway("opposition", backwards),
    )
    limits = threshold * np.maximum(1, peers.relative_sizes) ** 0.25
    return {
        client: Evidence(
            pull, limit, f"It undoes {pull:.2f} of a usual update's progress (threshold {limit:.2f})."
        )
        for client, pull, limit in zip(updates.clients, backwards.tolist(), limits.tolist(), strict=True)
    }


def echo(memory: State, updates: Updates, peers: Peers) -> dict[int, Evidence]:
    """How much more closely than its peers a client's round-to-round change follows the others'.

    An update crafted from the honest ones (ALIE, Min-Max) carries their training noise and none of its own.
    """
    clients = list(map(str, updates.clients))
    known = np.array([client in memory.setdefault("last", {}) for client in clients])
    change = updates.sketches - recall(memory["last"], clients, updates.sketches)
    retain(memory["last"], clients, updates.sketches)
    counted = known & updates.trusted & peers.reference
    if counted.sum() < 3 or not peers.median(known):
        return {}
    change /= length(change).astype(np.float32)[:, None]
    earlier = np.array([memory.setdefault("excess", {}).get(client, 0.0) for client in clients])
    cosines = agreement(change, counted)
    excess = np.where(
        known, _ECHO_MEMORY * earlier + (1 - _ECHO_MEMORY) * (cosines - np.median(cosines[counted])), 0
    )
    memory["excess"].update(zip(clients, excess.tolist(), strict=True))
    limits = (
        _ECHO_MARGIN + peers.leeway("echo", excess) + _ECHO_PER_SIZE * np.log(peers.relative_sizes).clip(0)
    )
    return {
        client: Evidence(
            value, limit, f"It echoes the others' updates by {value:.2f} (threshold {limit:.2f})."
        )
        for client, value, limit in zip(updates.clients, excess.tolist(), limits.tolist(), strict=True)
    }
