"""DAGMM (Zong et al., ICLR 2018): an autoencoder and a Gaussian mixture, with the gradient of their loss."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

Network = dict[str, list[np.ndarray]]
"""The encoder, decoder and membership network. Each layer is one matrix whose last row is the bias."""

ENERGY_WEIGHT = 0.1
PENALTY_WEIGHT = 0.005
# The features differ in scale by orders of magnitude, so the ridge is mostly relative.
RELATIVE_RIDGE = 1e-6
RIDGE = 1e-12
MEMBERSHIP_UNITS = 10
_SMALLEST_NORM = 1e-10


def new_network(width: int, extra_features: int, rng: np.random.Generator) -> Network:
    def layers(*sizes: int) -> list[np.ndarray]:
        return [
            rng.uniform(-1, 1, (inputs + 1, outputs)) / np.sqrt(inputs) for inputs, outputs in pairwise(sizes)
        ]

    return {
        "encoder": layers(width, 60, 30, 10, 1),
        "decoder": layers(1, 10, 30, 60, width),
        "membership": layers(3 + extra_features, MEMBERSHIP_UNITS, 2),
    }


class Pass:
    """One forward pass over the rows of `x`. `kept` is the membership network's dropout mask."""

    def __init__(
        self, network: Network, x: np.ndarray, extra: np.ndarray, kept: np.ndarray | float = 1.0
    ) -> None:
        self._x = x
        code, self._encoder_back = _perceptron(network["encoder"], x, relu=True)
        self._rebuilt, self._decoder_back = _perceptron(network["decoder"], code)
        self._length, self._rebuilt_length, self._distance = (
            np.linalg.norm(rows, axis=1, keepdims=True).clip(_SMALLEST_NORM)
            for rows in (x, self._rebuilt, self._rebuilt - x)
        )
        self._cosine = (x * self._rebuilt).sum(axis=1, keepdims=True) / (self._length * self._rebuilt_length)
        features = np.hstack([code, self._distance / self._length, self._cosine, extra])
        logits, self._membership_back = _perceptron(network["membership"], features, kept=kept)
        self._shares = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).clip(1e-100)
        self.mixture = Mixture(features, self._shares)

    def gradients(self) -> Network:
        """Of: mean squared reconstruction error + 0.1·mean energy + 0.005·Σ 1/variance."""
        x, rebuilt, shares = self._x, self._rebuilt, self._shares
        by_feature, by_share = self.mixture.gradients()
        by_logit = shares * (by_share - (shares * by_share).sum(axis=1, keepdims=True))
        through_membership, membership = self._membership_back(by_logit)
        by_code, by_distance, by_cosine = np.hsplit((by_feature + through_membership)[:, :3], 3)
        by_rebuilt = (rebuilt - x) * (2 / x.size + by_distance / (self._distance * self._length))
        by_rebuilt += (by_cosine / self._rebuilt_length) * (
            x / self._length - self._cosine * rebuilt / self._rebuilt_length
        )
        through_decoder, decoder = self._decoder_back(by_rebuilt)
        _, encoder = self._encoder_back(by_code + through_decoder)
        return {"encoder": encoder, "decoder": decoder, "membership": membership}


class Mixture:
    """The Gaussians that `shares` (rows by components) defines on `features`, and each row's energy."""

    def __init__(self, features: np.ndarray, shares: np.ndarray) -> None:
        self._mass = shares.sum(axis=0)
        self._weights = (shares / self._mass).T[:, :, None]
        self._offsets = features - (self._weights * features).sum(axis=1, keepdims=True)
        self._scatter = (self._weights * self._offsets).swapaxes(1, 2) @ self._offsets
        self._eye = np.eye(features.shape[1])
        self._covariance = self._scatter * (1 + RELATIVE_RIDGE * self._eye) + RIDGE * self._eye
        self._precision = np.linalg.inv(self._covariance)
        self._pulls = self._offsets @ self._precision
        log_scale = (
            np.log(self._mass / len(features)) - np.linalg.slogdet(2 * np.pi * self._covariance)[1] / 2
        )
        self._log_density = log_scale[:, None] - (self._pulls * self._offsets).sum(axis=2) / 2
        self.energy: np.ndarray = -np.logaddexp.reduce(self._log_density, axis=0)

    def gradients(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the energy and penalty terms, by the features and by the shares."""
        blame = (ENERGY_WEIGHT / len(self.energy) * np.exp(self._log_density + self.energy))[:, :, None]
        total, pulls = blame.sum(axis=1, keepdims=True), blame * self._pulls
        by_mean = -pulls.sum(axis=1, keepdims=True)
        variances = np.diagonal(self._covariance, axis1=1, axis2=2)[:, :, None]
        by_scatter = (total * self._precision - pulls.swapaxes(1, 2) @ self._pulls) / 2
        by_scatter = (by_scatter - PENALTY_WEIGHT * self._eye / variances**2) * (
            1 + RELATIVE_RIDGE * self._eye
        )
        stretched = self._offsets @ by_scatter
        by_feature = (pulls + self._weights * (by_mean + 2 * stretched)).sum(axis=0)
        common = total[:, 0] + (by_scatter * self._scatter).sum(axis=(1, 2))[:, None]
        by_share = ((by_mean + stretched) * self._offsets).sum(axis=2) - common
        return by_feature, by_share.T / self._mass


def _perceptron(
    layers: list[np.ndarray], x: np.ndarray, *, relu: bool = False, kept: np.ndarray | float = 1.0
) -> tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, list[np.ndarray]]]]:
    """The output, and a function from its gradient to those of the input and the layers."""
    inputs: list[np.ndarray] = [x]
    slopes: list[np.ndarray | float] = [1.0]
    for layer in layers[:-1]:
        sums = inputs[-1] @ layer[:-1] + layer[-1]
        active = np.maximum(sums, 0) if relu else np.tanh(sums)
        inputs.append(active * kept)
        slopes.append((sums > 0 if relu else 1 - active**2) * kept)

    def back(gradient: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        by_layer = []
        for layer, given, slope in zip(layers[::-1], inputs[::-1], slopes[::-1], strict=True):
            by_layer.append(np.vstack([given.T @ gradient, gradient.sum(axis=0)]))
            gradient = gradient @ layer[:-1].T * slope
        return gradient, by_layer[::-1]

    return inputs[-1] @ layers[-1][:-1] + layers[-1][-1], back
