"""Learning problems drawn at random: a data set, a network for it, and a way to deal it out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from fedwarden.experiments.overstatement.grid import folder_of
from fedwarden.tasks.base import Examples, Partition, Task
from fedwarden.tasks.cifar10.task import Cifar10
from fedwarden.tasks.ecg.network import EcgNet, Layer
from fedwarden.tasks.ecg.task import SmallEcg
from fedwarden.tasks.shakespeare.task import CharacterLstm, SmallShakespeare

Rng = np.random.Generator
Option = TypeVar("Option")


def one_of(rng: Rng, *options: Option) -> Option:
    return options[rng.integers(len(options))]


def between(rng: Rng, low: float, high: float) -> float:
    """Evenly on a log scale."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@dataclass(frozen=True)
class Problem:
    task: Task
    """For its inputs and its augmentation."""
    model: nn.Module
    pool: Examples
    by_subject: bool
    """Neighbours in `pool` are of one patient or role."""
    sgd_rate: float = 0.05

    def deal(self, sizes: Sequence[int], rng: Rng) -> list[Examples]:
        """Runs of the pool where it has subjects, and otherwise class mixes of some skew."""
        if self.by_subject:
            span = round(between(rng, min(3 * sum(sizes), len(self.pool)), len(self.pool) + 1e-9))
            rows = np.sort(rng.choice(span, sum(sizes), replace=False)) + rng.integers(len(self.pool))
            return [self.pool.take(part) for part in np.split(rows % len(self.pool), np.cumsum(sizes)[:-1])]
        skew, left, parts = one_of(rng, 1e4, 1e4, 1e4, 5, 1, 1, 0.5, 0.3), np.ones(len(self.pool)), []
        for size in sizes:
            odds = left * (rng.dirichlet(np.full(self.pool.y.max() + 1, skew)) + 1e-9)[self.pool.y]
            rows = rng.permutation(rng.choice(len(left), size, replace=False, p=odds / odds.sum()))
            left[rows] = 0
            parts.append(self.pool.take(rows))
        return parts


class _Points(Cifar10):
    """Vectors, which an overstater pads with noise. Only these two methods of a task are used."""

    def __init__(self, noise: float) -> None:
        self._noise = noise

    def inputs(self, x: np.ndarray, rng: Rng | None = None) -> torch.Tensor:
        return torch.from_numpy(x)

    def augment(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return x + self._noise * rng.standard_normal(x.shape, np.float32)


def _dense(inputs: int, classes: int, depth: int, rng: Rng) -> list[nn.Module]:
    layers: list[nn.Module] = []
    activation, dropout = one_of(rng, nn.ReLU, nn.ReLU, nn.ReLU, nn.ReLU, nn.Tanh), one_of(rng, 0, 0, 0, 0.2)
    for _ in range(depth):
        width = round(between(rng, 16, 160))
        layers += [nn.Linear(inputs, width), activation(), *([nn.Dropout(dropout)] if dropout else [])]
        inputs = width
    return [*layers, nn.Linear(inputs, classes)]


def _points(data: Path, rng: Rng) -> Problem:
    """Gaussian classes, for some with patients who each have an offset and a few classes."""
    features, classes, count = round(between(rng, 16, 200)), one_of(rng, 2, 3, 5, 10, 10, 10, 20), 20_000
    by_subject, each = rng.random() < 0.3, one_of(rng, 25, 50, 200)
    y, offsets = rng.integers(classes, size=count), np.zeros(1)
    if by_subject:
        mixes = rng.dirichlet(np.full(classes, between(rng, 0.1, 2)), count // each)
        y = np.concatenate([rng.choice(classes, each, p=mix) for mix in mixes])
        offsets = rng.normal(0, between(rng, 0.2, 1), (len(mixes), features)).repeat(each, axis=0)
    centres = rng.normal(0, between(rng, 1, 5) / np.sqrt(features), (classes, features))
    x = (centres[y] + offsets + rng.normal(size=(count, features))).astype(np.float32)
    depth = one_of(rng, 0 if features * classes >= 200 else 1, 1, 1, 2)
    model = nn.Sequential(*_dense(features, classes, depth, rng))
    return Problem(_Points(between(rng, 0.03, 0.8)), model, Examples(x, y), by_subject)


def _images(data: Path, rng: Rng) -> Problem:
    task, first, second = Cifar10(), round(between(rng, 8, 32)), round(between(rng, 16, 48))
    layers: list[nn.Module] = [nn.AvgPool2d(4)]
    width, depth = 192, one_of(rng, 1, 2)
    if rng.random() < 0.75:
        norm = one_of(rng, nn.Identity, nn.Identity, nn.Identity, nn.BatchNorm2d)
        kernel, stride = one_of(rng, (3, 3), (5, 4), (6, 4), (7, 4))
        layers = [nn.Conv2d(3, first, kernel, stride, (kernel - stride + 1) // 2), norm(first), nn.ReLU()]
        layers += [nn.Conv2d(first, second, 3, 2, 1), norm(second), nn.ReLU()]
        side = one_of(rng, 1, 2, 2, 4)
        layers.append(one_of(rng, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)(side))
        width, depth = second * side**2, one_of(rng, 0, 1, 1)
    model = nn.Sequential(*layers, nn.Flatten(), *_dense(width, len(task.classes), depth, rng))
    return Problem(task, model, task.load(folder_of("cifar10", data)).train, by_subject=False)


def _strips(data: Path, rng: Rng) -> Problem:
    task, groups = SmallEcg(), one_of(rng, 0, 0, 4)
    first, second, third = (4 * round(between(rng, low, 2 * low)) for low in (3, 5, 6))
    layers = [Layer(first, one_of(rng, 7, 9, 13), 3, 4), Layer(second, one_of(rng, 3, 5), 1, 4, groups)]
    model = EcgNet([*layers, Layer(third, 3)], round(between(rng, 24, 64)), len(task.classes))
    everyone = Partition(1, 0, int(rng.integers(2**31)))
    return Problem(task, model, task.shard(folder_of("ecg", data), everyone, 0).train, by_subject=True)


def _lines(data: Path, rng: Rng) -> Problem:
    task = SmallShakespeare()
    task.length = one_of(rng, 12, 20, 30)
    model = CharacterLstm(round(between(rng, 24, 72)), one_of(rng, 1, 1, 2))
    return Problem(
        task, model, task.load(folder_of("shakespeare", data)).train, by_subject=True, sgd_rate=0.8
    )


KINDS: dict[str, Callable[[Path, Rng], Problem]] = {
    "points": _points,
    "images": _images,
    "strips": _strips,
    "lines": _lines,
}
