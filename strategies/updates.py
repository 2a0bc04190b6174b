"""One round's updates, as detectors see them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fedwarden.strategies.scan.one_pass import Scan, scan, sketch

Arrays = Mapping[str, np.ndarray]
FEWEST_TO_JUDGE = 3
"""Of two clients that differ, either may be the honest one."""
_MOST_IN_MEDIAN = 255
"""Beyond that a secret sample stands for the peers, since sorting costs more than in proportion."""


@dataclass(frozen=True)
class Updates:
    """The admitted replies of one round. Row i of every array belongs to `clients[i]`."""

    round: int
    clients: Sequence[int]
    sizes: np.ndarray
    """As reported."""
    trusted: np.ndarray
    """False for the excluded, for strong suspects, and for those that an enforcing baseline rejected."""
    base: Arrays
    """The trainable arrays that were sent out; buffers are left out."""
    models: Sequence[Arrays]
    """What each client returned. Read-only."""
    seed: int
    """The run's secret, for a detector's own random choices."""
    accuracy: Callable[[], float] | None = None
    """The accuracy of the model that was sent out on the server's own data, where it has any."""
    origins: Sequence[Arrays] | None = None
    """What each client was sent, where that is not `base` for all."""

    @property
    def norms(self) -> np.ndarray:
        """The L2 norm of each whole update."""
        return self.scan.norms

    @property
    def sketches(self) -> np.ndarray:
        """Each update folded to a fixed width, keeping inner products. A small model's is not folded."""
        return self.scan.sketches

    @cached_property
    def peers(self) -> np.ndarray:
        """The rows that say what is usual: the trusted, or all where too few of them replied."""
        return self.trusted if self.trusted.sum() >= FEWEST_TO_JUDGE else np.ones_like(self.trusted)

    @cached_property
    def scan(self) -> Scan:
        reference, rng = self.peers.copy(), np.random.default_rng([self.seed, self.round])
        reference[rng.permutation(np.flatnonzero(reference))[_MOST_IN_MEDIAN:]] = False
        return scan(self.models, self._sent, reference, self.seed)

    @cached_property
    def position(self) -> np.ndarray:
        """The sketch of `base`."""
        return sketch(self.base, self.seed)

    @cached_property
    def layers(self) -> list[str]:
        """The keys of the matrices and convolutions, in the model's order."""
        return [key for key, array in self.base.items() if array.ndim > 1]

    def delta(self, key: str, index: Any = ...) -> np.ndarray:
        """Every client's update of `base[key][index]`, stacked, as float32."""
        pairs = zip(self.models, self._sent, strict=True)
        return np.stack([model[key][index] - sent[key][index] for model, sent in pairs], dtype=np.float32)

    def matrix(self, key: str, units: int, inputs: int) -> tuple[np.ndarray, np.ndarray]:
        """A layer's first units and inputs in torch's layout: all updates, and the weights that were sent."""
        layer = self.base[key]
        kernel = math.prod(layer.shape[:-2] if self._units_last else layer.shape[2:])
        corner = slice(units), slice(-(-inputs // kernel))
        index = (..., *corner[::-1]) if self._units_last else corner
        both = np.concatenate([self.delta(key, index), layer[index][None]], dtype=np.float32)
        both = np.moveaxis(both, (-1, -2), (1, 2)) if self._units_last else both
        both = both.reshape(*both.shape[:2], -1)[:, :, :inputs]
        return both[:-1], both[-1]

    def inputs_of(self, key: str) -> int:
        return self.base[key].size // self.base[key].shape[-1 if self._units_last else 0]

    def cohorts(self) -> list["Updates"]:
        """The round, split by the model that was sent."""
        if self.origins is None:
            return [self]
        groups: dict[int, list[int]] = {}
        for row, origin in enumerate(self.origins):
            groups.setdefault(id(origin), []).append(row)
        return [
            replace(
                self,
                clients=[self.clients[row] for row in rows],
                sizes=self.sizes[rows],
                trusted=self.trusted[rows],
                base=self.origins[rows[0]],
                models=[self.models[row] for row in rows],
                origins=None,
            )
            for rows in groups.values()
        ]

    @property
    def _sent(self) -> Sequence[Arrays]:
        return self.origins or [self.base] * len(self.models)

    @cached_property
    def _units_last(self) -> bool:
        """Whether units are the last axis, as in Keras. Biases and next layers give their number."""
        shapes = [array.shape for array in self.base.values()]
        layers = [shape for shape in shapes if len(shape) > 1]
        votes = sum(
            (layer[-1] == bias[0]) - (layer[0] == bias[0])
            for layer, bias in pairwise(shapes)
            if len(layer) > len(bias) == 1
        ) + sum((one[-1] == after[-2]) - (one[0] == after[1]) for one, after in pairwise(layers))
        if votes or not layers:
            return votes > 0
        # A kernel is narrower than its units, and a lone dense layer has fewer units than inputs.
        return (layers[0][0] > layers[0][-1]) == (len(layers[0]) == 2)
