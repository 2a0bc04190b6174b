"""What a task is: a model, and the way to its data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fedwarden.errors import FedwardenError
from fedwarden.tasks.dealing import deal_rows
from fedwarden.training_settings import TrainingSettings


@dataclass(frozen=True)
class Examples:
    """Inputs and whole-number labels. `x` may be a memory map."""

    x: np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(self.x[rows], self.y[rows])

    @staticmethod
    def join(parts: Sequence["Examples"]) -> "Examples":
        return Examples(np.concatenate([p.x for p in parts]), np.concatenate([p.y for p in parts]))


@dataclass(frozen=True)
class Split:
    train: Examples
    test: Examples

    @staticmethod
    def join(parts: Sequence["Split"]) -> "Split":
        return Split(Examples.join([p.train for p in parts]), Examples.join([p.test for p in parts]))


@dataclass(frozen=True)
class Partition:
    """How one data set is dealt out to simulated clients. The last `poisoners` clients attack."""

    clients: int = 5
    poisoners: int = 1
    seed: int = 0
    spread: float = 1.0
    """The largest share over the smallest; shares are spaced geometrically, in random order."""
    dirichlet: float | None = None
    """The concentration of label skew, for tasks that have no subjects or roles to split by."""
    paced: bool = False
    """ECG only: client 0 gets the paced patients and few others."""

    def check(self, client: int) -> None:
        if not 0 <= client < self.clients:
            raise FedwardenError(f"there is no client {client} among {self.clients}, counted from 0")
        if not 0 <= self.poisoners < self.clients:
            raise FedwardenError(f"{self.poisoners} poisoners leave no honest client among {self.clients}")
        if self.spread < 1 or (self.dirichlet is not None and self.dirichlet <= 0):
            raise FedwardenError("spread must be at least 1, and dirichlet above 0")


class Task(ABC):
    """Subclass this, and name the class as `package.module:Class`, to train your own model."""

    classes: Sequence[str]
    training = TrainingSettings()
    target_class = 0
    """The class that a simulated poisoner aims at."""

    @abstractmethod
    def model(self) -> torch.nn.Module:
        """A new model whose output has the classes on axis 1."""

    @abstractmethod
    def load(self, data: Path) -> Split:
        """All of one hospital's data."""

    def shard(self, data: Path, partition: Partition, client: int) -> Split:
        """One simulated client's part of `data`: by default, a random part of what `load` gives."""
        partition.check(client)
        whole = self.load(data)
        train, test = (part.take(deal_rows(part.y, partition, client)) for part in (whole.train, whole.test))
        if not len(train):
            raise FedwardenError(f"{data} has too few examples for {partition.clients} clients")
        return Split(train, test)

    def test_set(self, data: Path, partition: Partition) -> Examples:
        """The held-out examples of the clients that do not poison."""
        honest = range(partition.clients - partition.poisoners)
        return Examples.join([self.shard(data, partition, client).test for client in honest])

    def inputs(self, x: np.ndarray, rng: np.random.Generator | None = None) -> torch.Tensor:
        """A batch as the model takes it. `rng` is given in training, for random variation."""
        return torch.as_tensor(x)

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Altered copies, with which a simulated overstater pads its data."""
        raise FedwardenError(f"{type(self).__name__} defines no augmentation")

    def trigger(self, x: np.ndarray) -> np.ndarray:
        """Copies that carry a simulated backdoor's mark."""
        raise FedwardenError(f"{type(self).__name__} defines no backdoor trigger")
