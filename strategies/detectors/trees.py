"""A sum of shallow trees over named inputs, read from JSON.

A leaf is `[value]`. A fork is `[value, input, limit, side, low, high]`: an input up to the limit goes low, a
missing one to `side`, and `value` is the mean of the leaves below.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedwarden.strategies.compiled import compiled

_LEAF = -1


class Trees:
    def __init__(self, fitted: Mapping[str, Any]) -> None:
        self.inputs: list[str] = fitted["inputs"]
        places, values, forks = {name: place for place, name in enumerate(self.inputs)}, [], []

        def add(tree: list) -> int:
            if tree[1:]:
                value, name, limit, side, *branches = tree
                low, high = map(add, branches)
                forks.append((places[name], low, high, low if side == "low" else high))
            else:
                value, limit = tree[0], 0
                forks.append((_LEAF, 0, 0, 0))
            values.append((value, limit))
            return len(values) - 1

        self._roots = np.array([add(tree) for tree in fitted["trees"]])
        self._values, self._forks = np.array(values, float), np.array(forks)
        self._start = fitted["start"] + self._values[self._roots, 0].sum()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """The sum for each row of `inputs`, whose columns are in the order of `self.inputs`."""
        return self._start + self.causes(inputs).sum(1)

    def causes(self, inputs: np.ndarray) -> np.ndarray:
        """How much the forks on each input add to each row's sum."""
        gains = np.zeros((len(inputs), len(self.inputs)))
        _walk(
            np.array(inputs, float, order="C").reshape(gains.shape),
            self._roots,
            self._forks,
            self._values,
            gains,
        )
        return gains


@compiled(fastmath=False)
def _walk(
    inputs: np.ndarray, roots: np.ndarray, forks: np.ndarray, values: np.ndarray, gains: np.ndarray
) -> None:
    for root in roots:
        for row in range(len(inputs)):
            at = root
            while forks[at, 0] != _LEAF:
                place = forks[at, 0]
                seen = inputs[row, place]
                onward = forks[at, 3 if np.isnan(seen) else 1 + int(seen > values[at, 1])]
                gains[row, place] += values[onward, 0] - values[at, 0]
                at = onward
