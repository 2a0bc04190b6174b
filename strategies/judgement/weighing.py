"""Bounds on how much one client can count."""

import math
from collections.abc import Sequence

import numpy as np

from fedwarden.strategies.admission import cast
from fedwarden.strategies.updates import Arrays

_LARGEST = 5
"""One client in this many may attack, so that many of the largest must not hold a majority of the weight."""
_ABSURD = 100
"""Times the median size: ten times the largest honest client that the fit has met."""


def shortened(model: Arrays, sent: Arrays, share: float) -> Arrays:
    """`model` with only `share` of its update to the arrays in `sent`."""
    if share == 1:
        return model
    moved = {key: np.asarray((1 - share) * old + share * model[key]) for key, old in sent.items()}
    return {**model, **{key: cast(new, sent[key].dtype) for key, new in moved.items()}}


def cut(length: float, allowed: float) -> tuple[float, float]:
    """The shares of its update and of its weight that bring a pull of `length` down to `allowed`.

    Shortening works under any strategy, but slows training by the client's weight. So a deep cut uses both.
    """
    pull = min(1, allowed / length)
    weight = max(pull, math.sqrt(min(1, allowed)))
    return pull / weight, weight


def relative_sizes(sizes: Sequence[float]) -> np.ndarray:
    """What a client's update is allowed for, as multiples of the median. A report alone buys little."""
    capped = np.array(cap_sizes(sizes), float)
    return np.where(np.array(sizes, float) > _ABSURD * np.median(sizes), 1, capped / np.median(capped))


def cap_sizes(sizes: Sequence[float], largest: int | None = None) -> list[float]:
    """Cut sizes to the highest cap under which the `largest` biggest hold at most half the total.

    This is weight truncation (Portnoy, Tirosh and Hendler, arXiv 2004.04986).
    `largest` defaults to a fifth of the clients. Where no cap can do that, all weigh the same.
    """
    count, ordered = largest or max(1, len(sizes) // _LARGEST), sorted(sizes, reverse=True)
    if len(sizes) < 2 or sum(ordered[:count]) <= sum(ordered[count:]):
        return list(sizes)
    cap, whole = ordered[-1], all(isinstance(size, int) for size in sizes)
    for capped in range(1, min(2 * count, len(sizes))):
        room = sum(ordered[max(capped, count) :]) - sum(ordered[capped:count])
        if room >= (sharing := min(capped, 2 * count - capped)) * ordered[capped]:
            cap = room // sharing if whole else room / sharing
            break
    return [min(size, cap) for size in sizes]
