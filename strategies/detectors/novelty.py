"""A test for backdoor triggers: input patterns that one client trains on and no peer ever sees.

Each row of a layer's update is a mix of that layer's inputs. So the rows of the first convolution's
update show which local patterns a client's data holds, and a trigger is a direction in which it has
far more energy than its peers. Dense first layers are left alone: there, a column that only one
hospital fills in is ordinary.
"""

from itertools import compress

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.peers import Peers, length, own_past, recall, retain
from fedwarden.strategies.judgement.triggers import Trigger, over_all_shifts
from fedwarden.strategies.updates import Updates

_NARROWEST, _WIDEST, _EXCUSED = 1.24, 1.5, 0.7
"""The margin lies between these two, by this power of how unusual the client has been from its start."""
_WIDEST_SPREAD = 0.045
"""Times the root of the number of peers, since among a few the attacker widens the spread itself."""
_SHIFTED = 0.25
"""Pooling over shifts lessens the noise, but too much of it makes unusual hospitals stand out."""
_MEMORY = 0.75
_FILTERS, _PATTERN = 128, 48
"""The part of the layer that is read."""
_RIDGE = 0.15
_GAIN, _WITHOUT_GAIN = 0.7, 1.15
"""An odd recorder also brings a pattern of its own, but only a backdoor needs the filters to answer to it."""
_SEASONED = 0.75
"""A short history is noisy: a client is judged with two rounds and this share of its peers' history."""
_LARGE = 2


def novelty(memory: State, updates: Updates, peers: Peers) -> tuple[dict[int, Evidence], dict[int, Trigger]]:
    """The evidence, and what each suspect's trigger looks like."""
    key, layer = next(((key, array) for key, array in updates.base.items() if array.ndim > 1), ("", None))
    if layer is None or layer.ndim < 3:
        return {}, {}
    energy, gain, history = _moments(memory.setdefault("moments", {}), updates, key)
    counted, width = peers.reference[:, None, None], energy.shape[2]
    ridge = _RIDGE / width * np.eye(width)
    others = (np.sum(energy * counted, 0) - energy * counted) / (counted.sum() - counted) + ridge
    ratios = _excess(np.stack([energy + _GAIN * gain, energy]) + ridge, others, layer.shape[1:])
    gaining, plain = ratios / np.median(ratios[:, peers.reference], axis=1, keepdims=True)
    # Or an attacker could hide a loud trigger by weakening the filters' answer to it. Erasing does that too.
    ratios = np.maximum(gaining, plain / np.where(updates.trusted, _WITHOUT_GAIN, 1))

    # A small client has few patients' patterns, and a giant takes enough steps to reach the faintest ones.
    sizes = peers.relative_sizes
    allowance = np.maximum(sizes**-0.3, (sizes / _LARGE) ** 0.7).clip(1)
    # What a client does while it is excluded earns it no margin.
    logs = np.log(ratios) * updates.trusted
    past, known = own_past(memory.setdefault("past", {}), list(map(str, updates.clients)), logs)
    margins = np.where(known, _NARROWEST * np.exp(_EXCUSED * past), _WIDEST).clip(_NARROWEST, _WIDEST)
    leeway = peers.leeway("novelty", np.log(ratios), _WIDEST_SPREAD * np.sqrt(peers.reference.sum()))
    limits = margins * np.exp(leeway) * allowance
    evidence = peers.against(ratios, limits, "Its most unusual input")
    seasoned = history >= max(1.5, _SEASONED * peers.median(history))
    suspects = np.flatnonzero(seasoned & (ratios > limits)).tolist()
    return (
        {client: evidence[client] for client in compress(updates.clients, seasoned)},
        {updates.clients[row]: Trigger(key, energy[row] + ridge, others[row]) for row in suspects},
    )


def _excess(own: np.ndarray, usual: np.ndarray, kernel: tuple[int, ...]) -> np.ndarray:
    """The highest ratio of `own` to `usual` energy in any pattern."""
    own, usual = (raw + _SHIFTED * (over_all_shifts(raw, kernel) - raw) for raw in (own, usual))
    whitening = np.linalg.inv(np.linalg.cholesky(usual))
    return np.linalg.eigvalsh(whitening @ own @ whitening.mT)[..., -1].clip(1)


def _moments(memory: State, updates: Updates, key: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each client's second moments of late, with a trace of 1; its gains; and how many rounds they count.

    A gain is how much more, or less, the client has made the filters answer to a pattern.
    """
    rows = updates.corner(key, _FILTERS, _PATTERN).astype(np.float64)
    rows /= np.sqrt(length(rows))[:, :, None]  # Or the few busiest filters would decide.
    rows /= np.linalg.norm(rows, axis=(1, 2), keepdims=True).clip(1e-30)
    layer = updates.base[key][:_FILTERS]
    filters = layer.reshape(len(layer), -1)[:, :_PATTERN].astype(np.float64)
    filters /= np.linalg.norm(filters) or 1
    # Growth of all filters alike favours no pattern.
    gain = rows.mT @ filters - np.tensordot(rows, filters)[:, None, None] * (filters.T @ filters)
    clients = list(map(str, updates.clients))
    moments = np.stack([rows.mT @ rows, (gain + gain.mT) / 2], axis=1)
    moments += _MEMORY * recall(memory, clients, moments)
    retain(memory, clients, moments)
    history = np.trace(moments[:, 0], axis1=1, axis2=2)
    energy, gain = moments.swapaxes(0, 1) / history.clip(1e-30)[:, None, None]
    return energy, gain, history
