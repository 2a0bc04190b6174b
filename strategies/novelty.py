"""A test for backdoor triggers: input patterns that one client trains on and no peer ever sees.

Each row of a layer's update is a mix of that layer's inputs. So the rows of the first convolution's
update show which local patterns a client's data holds, and a trigger is a direction in which it has
far more energy than its peers. Dense first layers are left alone: there, a column that only one
hospital fills in is ordinary.
"""

from itertools import compress

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.evidence import Evidence
from fedwarden.strategies.peers import Peers, length, recall, retain
from fedwarden.strategies.triggers import Trigger
from fedwarden.strategies.updates import Updates

_MARGIN, _WIDEST_SPREAD = 1.55, 0.1
_MEMORY = 0.75
_FILTERS, _PATTERN = 128, 48
"""The part of the layer that is read."""
_RIDGE = 0.15
_SEASONED = 0.75
"""A short history is noisy: a client is judged with two rounds and this share of its peers' history."""
_LARGE = 2


def novelty(memory: State, updates: Updates, peers: Peers) -> tuple[dict[int, Evidence], dict[int, Trigger]]:
    """The evidence, and what each suspect's trigger looks like."""
    key, layer = next(((key, array) for key, array in updates.base.items() if array.ndim > 1), ("", None))
    if layer is None or layer.ndim < 3:
        return {}, {}
    energy, history = _energies(memory, updates, key)
    counted, width = peers.reference[:, None, None], energy.shape[2]
    ridge = _RIDGE / width * np.eye(width)
    others = (np.sum(energy * counted, 0) - energy * counted) / (counted.sum() - counted) + ridge
    whitening = np.linalg.inv(np.linalg.cholesky(others))
    strongest = np.linalg.eigvalsh(whitening @ (energy + ridge) @ whitening.mT)[:, -1].clip(1)
    ratios = strongest / peers.median(strongest)

    # A small client has few patients' patterns, and a giant takes enough steps to reach the faintest ones.
    sizes = peers.relative_sizes
    allowance = np.maximum(sizes**-0.3, (sizes / _LARGE) ** 0.7).clip(1)
    limits = _MARGIN * np.exp(peers.leeway("novelty", np.log(ratios), _WIDEST_SPREAD)) * allowance
    evidence = peers.against(ratios, limits, "Its most unusual input")
    seasoned = history >= max(1.5, _SEASONED * peers.median(history))
    suspects = np.flatnonzero(seasoned & (ratios > limits)).tolist()
    return (
        {client: evidence[client] for client in compress(updates.clients, seasoned)},
        {updates.clients[row]: Trigger(key, energy[row] + ridge, others[row]) for row in suspects},
    )


def _energies(memory: State, updates: Updates, key: str) -> tuple[np.ndarray, np.ndarray]:
    """Each client's second moments of late, with a trace of 1, and how many rounds they count."""
    rows = updates.corner(key, _FILTERS, _PATTERN).astype(np.float64)
    rows /= np.sqrt(length(rows))[:, :, None]  # Or the few busiest filters would decide.
    rows /= np.linalg.norm(rows, axis=(1, 2), keepdims=True).clip(1e-30)
    clients = list(map(str, updates.clients))
    energy = rows.mT @ rows
    energy += _MEMORY * recall(memory, clients, energy)
    retain(memory, clients, energy)
    history = np.trace(energy, axis1=1, axis2=2)
    return energy / history.clip(1e-30)[:, None, None], history
