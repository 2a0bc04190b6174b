"""A bound on how hard one client may work against the rest, for false labels in an update of ordinary length.

Honest hospitals disagree about the last layer, where their class mixes differ, but want much the same from
the first ones. A client with false labels wants other features, and the rest spend each round undoing them.
An odd hospital can look alike for a time, so nobody is accused: its weight falls while the conflict lasts.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.peers import Peers, agreement
from fedwarden.strategies.updates import Updates

_MEMORY = 0.65
_BEARABLE = 0.055
_FOR_LARGE, _FOR_SMALL = 0.04, 0.15
"""For each unit of log size: the model has already gone a large client's way, and a small one is noisy."""
_STEEPNESS = 14
_RECOVERY = 0.02
_LEAST = 0.05


def discounts(memory: State, updates: Updates, peers: Peers, passed: np.ndarray) -> np.ndarray:
    """The share of its weight that each client keeps. Those who `passed` the tests speak for the rest."""
    counted = peers.reference & passed
    counted = counted if counted.sum() > 1 else peers.reference
    layers = [np.sign(rows) for rows in updates.first_layers or [updates.sketches]]
    cosines = np.mean([agreement(rows, counted) for rows in layers], axis=0)
    noise = np.sqrt(sum(1 / rows[0].size for rows in layers)) / len(layers)
    clients = list(map(str, updates.clients))
    earlier, shares = np.array([memory.get(client, (0.0, 1.0)) for client in clients]).T
    gaps = _MEMORY * earlier + (1 - _MEMORY) * (np.median(cosines[counted]) - cosines)
    log_sizes = np.log(peers.relative_sizes)
    bearable = max(_BEARABLE + peers.chance, 1.5 * peers.leeway("conflict", gaps), 2.5 * noise)
    bearable += np.maximum(_FOR_LARGE * log_sizes, -_FOR_SMALL * log_sizes)
    shares = np.minimum(shares * np.exp(_STEEPNESS * (bearable - gaps)), shares + _RECOVERY).clip(_LEAST, 1)
    # Exclusion has its own terms, and a readmitted client starts afresh.
    gaps, shares = np.where(updates.trusted, gaps, 0), np.where(updates.trusted, shares, 1)
    memory.update(zip(clients, np.column_stack([gaps, shares]).tolist(), strict=True))
    return shares
