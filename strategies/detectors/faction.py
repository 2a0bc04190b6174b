"""Keep a large and distant minority out of the reference median.

Two attackers of five are half of each honest client's peers. They drag its median half-way to themselves,
and then the honest look as odd as they do.
"""

import numpy as np

from fedwarden.strategies.detectors.peers import sampled_gram, squared_distances
from fedwarden.strategies.updates import Updates

_SHARE = 0.3
_APART, _CROWDED = 1.25, 0.5
_LENGTHS, _OPPOSED = 1.2, 1.5
"""However closely the majority agrees, nobody is distant within this many usual lengths, or within this
distance between unit vectors: a little more than a right angle."""


def is_faction(count: int, among: int) -> bool:
    return count >= max(2, _SHARE * among)


def without_faction(updates: Updates, reference: np.ndarray, believed_sizes: np.ndarray) -> np.ndarray:
    """A faction is accused of nothing here. The tests then compare it with the rest alone."""
    rows = np.flatnonzero(reference)
    products, sizes = sampled_gram(updates.sketches[rows]), believed_sizes[rows]
    lengths = np.sqrt(products.diagonal()).clip(1e-30)
    apart, turned = (
        np.sqrt(squared_distances(one).clip(0)) for one in (products, products / np.outer(lengths, lengths))
    )
    far = _remoteness(apart, _LENGTHS * np.median(lengths)) > np.sqrt(sizes / np.median(sizes)).clip(1)
    faction = far | (_remoteness(turned, _OPPOSED) > 1)
    if not is_faction(faction.sum(), len(rows)) or 2 * faction.sum() >= len(rows):
        return reference
    # Colluders who crowd around one honest client would pass for the majority, and the rest for a faction.
    pairs = apart[np.triu(np.outer(~faction, ~faction), k=1)]
    closest, farthest = np.quantile(pairs, [0.2, 0.8], method="nearest")
    rest = reference.copy()
    rest[rows[faction]] = False
    return rest if closest > _CROWDED * farthest else reference


def _remoteness(distances: np.ndarray, near: float) -> np.ndarray:
    """How far each client has to reach to have most clients around it. Over 1 is distant."""
    majority = len(distances) // 2
    reaches = np.partition(distances, majority)[:, majority]
    return reaches / max(_APART * np.median(reaches), near)
