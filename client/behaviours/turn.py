"""One client's view of one round."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from fedwarden.client.training import train
from fedwarden.tasks.base import Examples, Task
from fedwarden.tasks.models import Weights
from fedwarden.training_settings import TrainingSettings


@dataclass(frozen=True)
class Turn:
    task: Task
    model: torch.nn.Module
    examples: Examples
    weights: Weights
    settings: TrainingSettings
    round: int
    seed: int
    identity: int
    proximal_mu: float = 0

    def rng(self) -> np.random.Generator:
        """The same stream at every call, so that batches depend on the run, round and client alone."""
        return np.random.default_rng([self.seed, self.round, self.identity])

    def lasting_rng(self) -> np.random.Generator:
        """The same stream in every round."""
        return np.random.default_rng([self.seed, 0, self.identity])

    def train(self, examples: Examples | None = None) -> Weights:
        chosen = self.examples if examples is None else examples
        return train(self.task, self.model, self.weights, chosen, self.settings, self.rng(), self.proximal_mu)

    def stretched(self, reply: Weights, factor: float) -> Weights:
        """`reply` with its distance from the global model multiplied by `factor`."""
        return reply | self._parameters(lambda key, sent: sent + factor * (reply[key] - sent))

    def noisy(self, deviation: float) -> Weights:
        rng = self.rng()
        return self.weights | self._parameters(lambda _, sent: sent + rng.normal(0, deviation, sent.shape))

    def deviation(self, reply: Weights) -> float:
        """The root mean square of the update in `reply`."""
        update = [(reply[key] - self.weights[key]).ravel() for key, _ in self.model.named_parameters()]
        return float(np.sqrt(np.mean(np.square(np.concatenate(update)))))

    def _parameters(self, change: Callable[[str, np.ndarray], np.ndarray]) -> Weights:
        sent = {key: self.weights[key] for key, _ in self.model.named_parameters()}
        return {key: np.asarray(change(key, value), value.dtype) for key, value in sent.items()}
