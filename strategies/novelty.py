"""A test for backdoor triggers: input patterns that one client trains on and no peer ever sees.

Each row of a layer's update is a mix of that layer's inputs. So the rows of the first convolution's
update show which local patterns a client's data holds, and a trigger is a direction in which it has
far more energy than its peers. Dense first layers are left alone: there, a column that only one
hospital fills in is ordinary.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.evidence import Evidence
from fedwarden.strategies.peers import Peers, recall, retain
from fedwarden.strategies.updates import Updates

_MARGIN, _WIDEST_SPREAD = 2.0, 0.15
_MEMORY = 0.8
_FILTERS, _PATTERN = 128, 48
"""The part of the layer that is read."""
_RIDGE = 0.01
_SEASONED = 0.75
"""A short history is noisy: a client is judged with two rounds and this share of its peers' history."""


def novelty(memory: State, updates: Updates, peers: Peers) -> dict[int, Evidence]:
    key, layer = next(((key, array) for key, array in updates.base.items() if array.ndim > 1), ("", None))
    if layer is None or layer.ndim < 3:
        return {}
    rows = updates.delta(key, slice(_FILTERS))
    rows = rows.reshape(*rows.shape[:2], -1)[:, :, :_PATTERN].astype(np.float64)
    rows /= np.linalg.norm(rows, axis=(1, 2), keepdims=True).clip(1e-30)
    clients = list(map(str, updates.clients))
    energy = rows.mT @ rows
    energy += _MEMORY * recall(memory, clients, energy)
    retain(memory, clients, energy)
    history = np.trace(energy, axis1=1, axis2=2)
    energy /= history.clip(1e-30)[:, None, None]

    counted = peers.reference[:, None, None]
    others = (np.sum(energy * counted, 0) - energy * counted) / (counted.sum() - counted)
    whitening = np.linalg.inv(np.linalg.cholesky(others + _RIDGE / rows.shape[2] * np.eye(rows.shape[2])))
    strongest = np.linalg.eigvalsh(whitening @ energy @ whitening.mT)[:, -1].clip(1)
    evidence = peers.against(
        "novelty", strongest / peers.median(strongest), _MARGIN, "Its most unusual input", _WIDEST_SPREAD
    )
    seasoned = history >= max(1.5, _SEASONED * peers.median(history))
    return {
        client: evidence[client] for client, judged in zip(updates.clients, seasoned, strict=True) if judged
    }
