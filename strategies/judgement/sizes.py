"""What a client's size buys it: weight, and room for a longer update. A report alone buys little."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedwarden.strategies.detectors.geometry import median, others

_LARGEST = 5
"""One client in this many may attack, so that many of the largest must not hold a majority of the weight."""
_ABSURD = 100
"""Times the median size: ten times the largest honest client that the fit has met."""
_REACH = 3
"""The peers' growth is followed this many times as far above the median, in logs, as their sizes go."""
_DOUBT = 0.2
"""Added to the peers' squared log sizes, so that one peer of twice the median shows most of the growth."""


class Allowances(NamedTuple):
    """For each client, as multiples."""

    growth: np.ndarray
    """How much longer than the usual its update is, going by the others' sizes and lengths."""
    sizes: np.ndarray
    """Its size over the median, less what `growth` has allowed for. This buys its root in length."""
    advantages: np.ndarray
    """Its weight times all the length that it is allowed, over the mean of the others'. At least 1."""


def allowances(sizes: Sequence[float], lengths: np.ndarray, peers: np.ndarray, grown: bool) -> Allowances:
    """`lengths` are logs of multiples of the usual. Unless `grown`, size buys weight alone."""
    logs, capped = np.log(np.array(sizes, float)), np.array(cap_sizes(sizes), float)
    logs, capped = logs - median(logs), capped / median(capped)
    growth = np.exp(_growth(logs.clip(0), lengths - median(lengths[peers]), peers) * grown)
    relative = np.where((logs < np.log(_ABSURD)) & grown, capped, 1)
    relative = np.maximum(relative / growth**2, relative.clip(max=1))
    pulls = capped * growth * np.sqrt(relative.clip(1))
    return Allowances(growth, relative, (pulls * (len(pulls) - 1) / (pulls.sum() - pulls)).clip(1))


def _growth(logs: np.ndarray, lengths: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """More steps take a client further, at most in proportion. Each is read off a line through the others."""
    count, ordered = max(1, len(logs) // _LARGEST), -np.sort(-logs)
    honest = np.where(logs >= ordered[count - 1], ordered[count], ordered[count - 1])
    believed = np.minimum(logs, _REACH * honest)
    return believed * (others(believed * lengths, peers) / (others(believed**2, peers) + _DOUBT)).clip(0, 1)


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
