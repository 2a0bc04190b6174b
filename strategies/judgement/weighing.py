"""How an update that pulls too hard is cut."""

import math

import numpy as np

from fedwarden.strategies.admission import cast
from fedwarden.strategies.updates import Arrays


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
