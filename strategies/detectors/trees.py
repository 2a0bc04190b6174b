"""A sum of shallow trees over named inputs, read from JSON.

A leaf is `[value]`. A fork is `[value, input, limit, side, low, high]`: an input up to the limit goes low, a
missing one to `side`, and `value` is the mean of the leaves below.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np


class Trees:
    def __init__(self, fitted: Mapping[str, Any]) -> None:
        self.inputs: list[str] = fitted["inputs"]
        self._start, places = fitted["start"], {name: place for place, name in enumerate(self.inputs)}
        nodes: list[tuple] = []

        def add(tree: list) -> int:
            as_fork: list = tree if tree[1:] else [*tree, self.inputs[0], 0, "low"]  # A leaf leads to itself.
            value, name, limit, side, *branches = as_fork
            low, high = map(add, branches) if branches else (len(nodes), len(nodes))
            nodes.append((value, places[name], limit, low if side == "low" else high, low, high))
            return len(nodes) - 1

        self._roots = np.array([add(tree) for tree in fitted["trees"]])
        self._values, self._places, self._limits, self._missing, self._low, self._high = map(
            np.array, zip(*nodes, strict=True)
        )

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """The sum for each row of `inputs`, whose columns are in the order of `self.inputs`."""
        return self._start + self._values[self._walk(inputs)[-1]].sum(1)

    def causes(self, row: np.ndarray) -> np.ndarray:
        """How much the forks on each input add to one row's sum."""
        path = np.concatenate(self._walk(row[None]))
        gains = np.diff(self._values[path], axis=0)
        return np.bincount(self._places[path[:-1]].ravel(), gains.ravel(), len(self.inputs))

    def _walk(self, inputs: np.ndarray) -> list[np.ndarray]:
        path, rows = [np.tile(self._roots, (len(inputs), 1))], np.arange(len(inputs))[:, None]
        while (self._low[at := path[-1]] != at).any():
            seen = inputs[rows, self._places[at]]
            onward = np.where(seen <= self._limits[at], self._low[at], self._high[at])
            path.append(np.where(np.isnan(seen), self._missing[at], onward))
        return path
