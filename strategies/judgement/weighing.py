"""Stage 4: bounds on how much one client can count."""

from collections.abc import Sequence

import numpy as np

from fedwarden.strategies.admission import cast
from fedwarden.strategies.updates import Arrays

_FINE_ENOUGH = 20
"""Sizes stay whole numbers, so smaller ones are multiplied before a discount."""


def shortened(model: Arrays, sent: Arrays, share: float) -> Arrays:
    """`model` with only `share` of its update to the arrays in `sent`."""
    if share == 1:
        return model
    moved = {key: np.asarray((1 - share) * old + share * model[key]) for key, old in sent.items()}
    return {**model, **{key: cast(new, sent[key].dtype) for key, new in moved.items()}}


def weighed(sizes: Sequence[int], discounts: Sequence[float], capped: bool) -> list[int]:
    """The sizes to hand on: capped first, so that a discount bites on a huge report, and again after it."""
    cap = cap_sizes if capped else list
    sizes = cap(sizes)
    if min(discounts, default=1) == 1:
        return sizes
    scale = -(-_FINE_ENOUGH // min(sizes))
    return cap([round(size * scale * share) for size, share in zip(sizes, discounts, strict=True)])


def cap_sizes(sizes: Sequence[int], largest: int | None = None) -> list[int]:
    """Cut sizes to the highest cap under which the `largest` biggest hold at most half the total.

    This is weight truncation (Portnoy, Tirosh and Hendler, arXiv 2004.04986).
    `largest` defaults to a fifth of the clients. Where no cap can do that, all weigh the same.
    """
    if len(sizes) < 2:
        return list(sizes)
    count = largest or max(1, len(sizes) // 5)
    ordered = sorted(sizes, reverse=True)

    def holds(cap: int) -> bool:
        capped = [min(size, cap) for size in ordered]
        return 2 * sum(capped[:count]) <= sum(capped)

    if holds(ordered[0]):
        return list(sizes)
    low, high = ordered[-1], ordered[0]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return [min(size, low) for size in sizes]
