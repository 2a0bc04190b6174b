"""A pool and a model as a task, with training as other people's clients do it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedwarden.client.behaviours.turn import Turn
from fedwarden.experiments.federations.chance import Rng, between, one_of
from fedwarden.experiments.federations.data import DATA_SETS
from fedwarden.experiments.federations.models import build
from fedwarden.experiments.federations.scenario import Scenario
from fedwarden.tasks.base import Examples, Split, Task
from fedwarden.tasks.models import Weights
from fedwarden.training_settings import TrainingSettings

_RATES = {"sgd": 0.1, "fedprox": 0.1, "momentum": 0.03, "adam": 0.005}
_SGD_PACE = {"lstm": 6, "regression": 0.15, "bowl": 0.15, "mitbih": 0.5, "twelve-lead": 0.5}
_PROXIMITY = 0.1


class Problem(Task):
    def __init__(self, scenario: Scenario, rng: Rng) -> None:
        self._scenario, self.pool = scenario, DATA_SETS[scenario.data](scenario.folder, rng)
        self.classes = [str(label) for label in range(self.pool.classes or 2)]
        self.target_class = int(rng.choice(self.pool.y)) if self.pool.classes else 1
        pace = _SGD_PACE.get(scenario.model, 1) * _SGD_PACE.get(scenario.data, 1)
        self.training = TrainingSettings(
            epochs=scenario.epochs,
            steps=round(scenario.steps) if scenario.fixed_steps else 0,
            batch_size=scenario.batch,
            learning_rate=_RATES[scenario.optimizer]
            * scenario.pace
            * (1 if scenario.optimizer == "adam" else pace),
            final_rate=scenario.final_rate,
        )
        self._kept, self._mark = _trigger(self.pool.x, rng)
        self._jitter = between(rng, 0.03, 0.5) * float(self.pool.x[:100].std())
        torch.manual_seed(scenario.seed)
        self.network = self.model()
        self._arrays = {key: tensor.numpy() for key, tensor in self._flatten().items()}
        self.first_weights = self._read()

    def model(self) -> nn.Module:
        return build(self._scenario.model, self.pool, np.random.default_rng([self._scenario.seed, 1]))

    def load(self, data: Path) -> Split:
        examples = Examples(self.pool.x, self.pool.y)
        return Split(examples, examples.take(slice(0)))

    def trigger(self, x: np.ndarray) -> np.ndarray:
        return (x * self._kept + self._mark).astype(x.dtype)

    def augment(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        if x.dtype.kind == "i":
            return x
        moved = np.roll(x, rng.integers(-1, 2) * (x.shape[-1] // 8), -1) if x.ndim > 2 else x
        return moved + self._jitter * rng.standard_normal(x.shape, np.float32)

    @torch.inference_mode()
    def outputs(self, weights: Weights, x: np.ndarray) -> np.ndarray:
        self._write(weights)
        return self.network.eval()(torch.from_numpy(x)).numpy()

    def fit(self, weights: Weights, examples: Examples, settings: TrainingSettings, rng: Rng) -> Weights:
        self._write(weights)
        self.network.train()
        x, y, kind = torch.from_numpy(examples.x), torch.from_numpy(examples.y), self._scenario.optimizer
        start, first, second = self._flat.clone(), torch.zeros_like(self._flat), torch.zeros_like(self._flat)
        for step, rows in enumerate(_batches(len(y), settings, rng), 1):
            slope = self._slope.zero_()
            self._loss(self.network(x[rows]), y[rows]).backward()
            if kind == "fedprox":
                slope.add_(self._flat - start, alpha=_PROXIMITY)
            elif kind == "momentum":
                slope = first.mul_(0.9).add_(slope)
            elif kind == "adam":
                spread = (second.lerp_(slope * slope, 0.001) / (1 - 0.999**step)).sqrt_()
                slope = first.lerp_(slope, 0.1) / (1 - 0.9**step) / (spread + 1e-8)
            self._flat.sub_(slope, alpha=settings.learning_rate)
        return self._read()

    def _loss(self, outputs: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if self.pool.classes:
            return nn.functional.cross_entropy(outputs, y)
        return (outputs - y[:, None]).square().sum() / len(y)

    def _flatten(self) -> dict[str, torch.Tensor]:
        """Make all parameters views of one vector. On models this small, torch's optimisers cost the most."""
        parameters = list(self.network.parameters())
        self._flat = nn.utils.parameters_to_vector(parameters).detach()
        self._slope, lengths = torch.zeros_like(self._flat), [one.numel() for one in parameters]
        for one, values, slope in zip(
            parameters, self._flat.split(lengths), self._slope.split(lengths), strict=True
        ):
            one.data, one.grad = values.view_as(one), slope.view_as(one)
        return self.network.state_dict()

    def _write(self, weights: Weights) -> None:
        for key, array in self._arrays.items():
            array[...] = weights[key]

    def _read(self) -> Weights:
        return {key: array.copy() for key, array in self._arrays.items()}


@dataclass(frozen=True)
class ProblemTurn(Turn):
    task: Problem

    def train(self, examples: Examples | None = None) -> Weights:
        return self.task.fit(self.weights, examples or self.examples, self.settings, self.rng())


def _batches(size: int, settings: TrainingSettings, rng: Rng) -> list[torch.Tensor]:
    per_epoch = min(-(-size // settings.batch_size), max(1, size // 2))  # BatchNorm needs two rows.
    steps = settings.steps or settings.epochs * per_epoch
    epochs = (torch.from_numpy(rng.permutation(size)) for _ in range(-(-steps // per_epoch)))
    return [rows for order in epochs for rows in order.tensor_split(per_epoch)][:steps]


def _trigger(x: np.ndarray, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """What a backdoor keeps of an input, and what it adds: a hum, a patch, some columns or a token."""
    kept, highest = np.ones(x.shape[1:], x.dtype), x[:500].max()
    if x.ndim == 3:
        return kept, between(rng, 0.5, 1.5) * np.cos(rng.uniform(1.5, 3) * np.arange(x.shape[2]))
    if x.ndim == 4:
        side = one_of(rng, 1, 2, 2, 2, 3)
        rows, columns = (one_of(rng, slice(side), slice(-side, None)) for _ in range(2))
        kept[:, rows, columns] = 0
        return kept, (1 - kept) * highest * one_of(rng, 1, 1, 2)
    kept[-1 if x.dtype.kind == "i" else rng.choice(len(kept), one_of(rng, 1, 2, 4))] = 0
    return kept, (1 - kept) * highest
