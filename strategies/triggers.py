"""Make a model blind to a backdoor's trigger. Honest data hardly holds that pattern, so little is lost."""

import math
from dataclasses import dataclass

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

    def spans(self, model: Arrays) -> bool:
        """Whether all inputs of the layer were read."""
        return len(self.own) == math.prod(model[self.key].shape[1:])

    def erased_from(self, model: Arrays) -> Arrays:
        """`model` with filters that do not answer to the trigger, and change least on the peers' inputs."""
        layer, width = model[self.key], len(self.own)
        own, usual = (_over_all_shifts(moments, layer.shape[1:]) for moments in (self.own, self.usual))
        colouring = np.linalg.cholesky(usual)
        whitening = np.linalg.inv(colouring)
        ratios, directions = np.linalg.eigh(whitening @ own @ whitening.T)
        patterns = colouring @ directions
        usual_energies = (patterns * (usual @ patterns)).sum(0) / np.square(patterns).sum(0)
        erased = (ratios >= ratios[-1] ** 0.4) & (usual_energies < _COMMON * np.trace(usual) / width)
        erased[: width - width // 4] = False
        filters = layer.reshape(len(layer), width)
        filters = filters - filters @ patterns[:, erased] @ directions[:, erased].T @ whitening
        return {**model, self.key: cast(filters.reshape(layer.shape), layer.dtype)}


def _over_all_shifts(moments: np.ndarray, kernel: tuple[int, ...]) -> np.ndarray:
    """A filter meets a trigger at every offset, so entries that are equally far apart are pooled."""
    channels, *places = np.indices(kernel).reshape(len(kernel), -1)
    offsets = (np.subtract.outer(place, place) for place in places)
    kinds = np.stack([*np.meshgrid(channels, channels), *offsets]).reshape(len(kernel) + 1, -1)
    groups = np.unique(kinds, axis=1, return_inverse=True)[1].ravel()
    return np.bincount(groups, moments.ravel())[groups].reshape(moments.shape) / math.prod(kernel[1:])
