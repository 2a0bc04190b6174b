"""Readings of where an update points, for attackers whose updates have an ordinary length."""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.peers import Peers, agreement, dot, length, recall, retain
from fedwarden.strategies.updates import Updates

_BACKWARDS = 0.15
_OPPOSITION_MARGIN = 0.3
_ECHO_MARGIN, _ECHO_PER_SIZE, _ECHO_MEMORY = 0.2, 0.15, 0.5
_TILT_MARGIN, _TILT_WIDTH = 0.6, 256


def opposition(updates: Updates, peers: Peers, travelled: np.ndarray) -> dict[int, Evidence]:
    """How hard a client pulls back along the path that training has taken.

    Blending in a fixed model does that, as does a flipped sign, long before the update grows large.
    """
    path = travelled + peers.medians
    backwards = -dot(updates.sketches, path) / length(path) / peers.usual_norm
    # The leeway leaves out what grows with size, and that is the way forwards.
    threshold = max(
        _BACKWARDS + 3 * peers.chance,
        peers.median(backwards) + _OPPOSITION_MARGIN + peers.leeway("opposition", -backwards),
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
    One crafted against them carries it inverted, which no honest client does: all react to the same model.
    """
    clients = list(map(str, updates.clients))
    known = np.array([client in memory.setdefault("last", {}) for client in clients])
    change = updates.sketches - recall(memory["last"], clients, updates.sketches)
    retain(memory["last"], clients, updates.sketches)
    counted = known & updates.trusted & peers.reference
    if counted.sum() < 3 or not peers.median(known):
        return {}
    change /= length(change).astype(np.float32)[:, None]
    cosines = agreement(change, counted)
    usual = np.median(cosines[counted])
    excess = _of_late(memory.setdefault("excess", {}), clients, known, cosines - usual)
    inverse = _of_late(memory.setdefault("inverse", {}), clients, known, min(usual, 0) - cosines)
    limits = (
        _ECHO_MARGIN + peers.leeway("echo", excess) + _ECHO_PER_SIZE * np.log(peers.relative_sizes).clip(0)
    )
    return {
        client: Evidence(
            value, limit, f"It echoes the others' updates by {value:.2f} (threshold {limit:.2f})."
        )
        for client, value, limit in zip(
            updates.clients, np.maximum(excess, inverse).tolist(), limits.tolist(), strict=True
        )
    }


def _of_late(memory: State, clients: list[str], known: np.ndarray, values: np.ndarray) -> np.ndarray:
    earlier = np.array([memory.get(client, 0.0) for client in clients])
    means = np.where(known, _ECHO_MEMORY * earlier + (1 - _ECHO_MEMORY) * values, 0)
    memory.update(zip(clients, means.tolist(), strict=True))
    return means


def tilt(updates: Updates, peers: Peers) -> dict[int, Evidence]:
    """How many more of a client's hidden weights lie above its peers' than below, or the other way round.

    A small push to every weight in one direction silences or saturates whole units, and training does not
    bring those back. So it is held back from the first round, before `echo` has a history.
    """
    if not updates.first_layers:
        return {}
    # An odd step meets every column of a layer whose width is a power of two.
    rows = np.hstack([layer[:, :: layer.shape[1] // _TILT_WIDTH | 1] for layer in updates.first_layers])
    tilts = _balance((rows[:, None] - rows[peers.drawn]).reshape(len(rows), -1))
    # Where training itself moves most weights one way, so does going further than the others.
    lean = abs(float(np.median(_balance(rows[peers.drawn]))))
    limit = max(_TILT_MARGIN, _TILT_MARGIN / 2 + max(lean, peers.leeway("tilt", tilts)))
    return {
        client: Evidence(
            value,
            limit,
            f"Its weights lie to one side of the others' by {value:.2f} (threshold {limit:.2f}).",
        )
        for client, value in zip(updates.clients, np.abs(tilts - peers.median(tilts)).tolist(), strict=True)
    }


def _balance(rows: np.ndarray) -> np.ndarray:
    """From −1 where all of a row's nonzero entries are negative, to 1 where they are positive."""
    return np.sign(rows).sum(axis=1) / np.count_nonzero(rows, axis=1).clip(1)
