"""Make a model blind to a backdoor's trigger. Honest data hardly holds that pattern, so little is lost."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedwarden.strategies.admission import cast
from fedwarden.strategies.updates import Arrays

_COMMON = 1.5
"""A pattern with this many times the peers' average energy stays, or an attacker could have it erased."""


@dataclass(frozen=True)
class Trigger:
    """Second moments of the first convolution's inputs: a suspect's, and its peers'."""

    key: str
    own: np.ndarray
    usual: np.ndarray

    def erasable_from(self, model: Arrays) -> bool:
        """Whether all inputs of the layer were read, and they hold a pattern that the peers can spare."""
        kernel = model[self.key].shape[1:]
        return len(self.own) == math.prod(kernel) and bool(self._projection(kernel).any())

    def erased_from(self, model: Arrays) -> Arrays:
        layer = model[self.key]
        filters = layer.reshape(len(layer), -1)
        filters = filters - filters @ self._projection(layer.shape[1:])
        return {**model, self.key: cast(filters.reshape(layer.shape), layer.dtype)}

    def _projection(self, kernel: tuple[int, ...]) -> np.ndarray:
        """The part of a filter that answers to the trigger, chosen to matter least on the peers' inputs."""
        own, usual = (over_all_shifts(moments, kernel) for moments in (self.own, self.usual))
        colouring, width = np.linalg.cholesky(usual), len(own)
        whitening = np.linalg.inv(colouring)
        ratios, directions = np.linalg.eigh(whitening @ own @ whitening.T)
        patterns = colouring @ directions
        usual_energies = (patterns * (usual @ patterns)).sum(0) / np.square(patterns).sum(0)
        erased = (ratios >= ratios[-1] ** 0.4) & (usual_energies < _COMMON * np.trace(usual) / width)
        erased[: width - width // 4] = False
        return patterns[:, erased] @ directions[:, erased].T @ whitening


def over_all_shifts(moments: np.ndarray, kernel: tuple[int, ...]) -> np.ndarray:
    """A filter meets a trigger at every offset, so entries that are equally far apart are pooled.

    `moments` are of the kernel's first inputs, and may be a stack.
    """
    groups = _equally_far_apart(kernel, moments.shape[-1])
    pooled = [np.bincount(groups, matrix)[groups] for matrix in moments.reshape(-1, len(groups))]
    return np.reshape(pooled, moments.shape) / math.prod(kernel[1:])


@cache
def _equally_far_apart(kernel: tuple[int, ...], width: int) -> np.ndarray:
    channels, *places = np.unravel_index(np.arange(width), kernel)
    offsets = (np.subtract.outer(place, place) for place in places)
    kinds = np.stack([*np.meshgrid(channels, channels), *offsets]).reshape(len(kernel) + 1, -1)
    return np.unique(kinds, axis=1, return_inverse=True)[1].ravel()
