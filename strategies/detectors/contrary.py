"""A test for a poisoner that hides behind a false size, with updates of ordinary length.

One that trains on false labels goes against the others' course, above all while they undo what it did with
its claimed weight. An unusual hospital can come close, so only a client that the audit has caught is accused.
"""

from itertools import compress

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.peers import Peers, agreement, length, recall, retain
from fedwarden.strategies.updates import Updates

_WIDTH = 2048
_MEMORY, _FADING = 0.9, 0.97
_MARGIN, _LEEWAYS = 0.27, 1.2
_SMALL, _FOR_SMALL = 1.5, 0.2
"""For each unit of log size beyond this much under the median: few examples agree with nobody."""


def course_lags(memory: State, updates: Updates, peers: Peers) -> np.ndarray:
    """How much less than its peers' a client's summed updates agree with the rest. 0 for a newcomer."""
    clients = list(map(str, updates.clients))
    known = np.array([client in memory for client in clients])
    rows = updates.sketches[:, :: -(-updates.sketches.shape[1] // _WIDTH)]
    courses = rows / length(rows).astype(np.float32)[:, None]
    courses += _MEMORY * recall(memory, clients, courses)
    retain(memory, clients, courses)
    cosines = agreement(courses, peers.reference)
    return np.where(known, peers.median(cosines) - cosines, 0)


def contrary(
    memory: State, updates: Updates, peers: Peers, lags: np.ndarray, estimates: np.ndarray
) -> dict[int, Evidence]:
    """`estimates` has the audited size of each overstater, and NaN for the rest."""
    clients, overstated = list(map(str, updates.clients)), ~np.isnan(estimates)
    earlier, was_out = np.array([memory.get(client, (0.0, 0.0)) for client in clients]).T
    # Nobody has to undo an excluded client's updates, so its lag would fade while it still attacks.
    kept = np.where(updates.trusted, _FADING * (1 - was_out), overstated)
    worst = np.maximum(lags, kept * earlier)
    memory.update(zip(clients, np.column_stack([worst, ~updates.trusted]).tolist(), strict=True))
    limits = max(_MARGIN, _LEEWAYS * peers.leeway("contrary", lags))
    limits += _FOR_SMALL * np.log(peers.median(updates.sizes) / (_SMALL * estimates)).clip(0)
    reason = "It overstates its size, and has gone against the others' course by {:.2f} (threshold {:.2f})."
    cases = compress(zip(updates.clients, worst.tolist(), limits.tolist(), strict=True), overstated)
    return {client: Evidence(lag, limit, reason.format(lag, limit)) for client, lag, limit in cases}
