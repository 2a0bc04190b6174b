"""One round's updates, as detectors see them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]
_LAYERS, _UNITS, _INPUTS = 3, 32, 96


@dataclass(frozen=True)
class Updates:
    """The admitted replies of one round. Row i of every array belongs to `clients[i]`."""

    round: int
    clients: Sequence[int]
    sizes: np.ndarray
    """As reported."""
    trusted: np.ndarray
    """False for the excluded, and for those that an earlier detector rejected in this round."""
    base: Arrays
    """The trainable arrays that were sent out; buffers are left out."""
    models: Sequence[Arrays]
    """What each client returned. Read-only."""
    norms: np.ndarray
    """The L2 norm of each whole update."""
    sketches: np.ndarray
    """Each update folded to a fixed width, keeping inner products; a small model's is the update itself."""
    seed: int
    """The run's secret, for a detector's own random choices."""
    accuracy: Callable[[], float] | None = None
    """The accuracy of the model that was sent out on the server's own data, where it has any."""

    def delta(self, key: str, index: Any = ...) -> np.ndarray:
        """Every client's update of `base[key][index]`, stacked, as float32."""
        return np.stack(
            [model[key][index] - self.base[key][index] for model in self.models], dtype=np.float32
        )

    def corner(self, key: str, units: int, inputs: int) -> np.ndarray:
        """Every client's update of a layer's first units, as a matrix of their first inputs."""
        kernel = math.prod(self.base[key].shape[2:])
        rows = self.delta(key, (slice(units), slice(-(-inputs // kernel))))
        return rows.reshape(*rows.shape[:2], -1)[:, :, :inputs]

    @cached_property
    def first_layers(self) -> list[np.ndarray]:
        """A corner of each of the first hidden layers, with one row for each client."""
        hidden = [key for key, array in self.base.items() if array.ndim > 1][:-1]
        return [self.corner(key, _UNITS, _INPUTS).reshape(len(self.clients), -1) for key in hidden[:_LAYERS]]
