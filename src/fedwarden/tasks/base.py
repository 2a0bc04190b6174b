"""What a task is: a model, and the way to its data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fedwarden.errors import FedwardenError
from fedwarden.figures import TestedOn
from fedwarden.record_settings import RecordSettings
from fedwarden.tasks.dealing import deal_rows
from fedwarden.training_settings import TrainingSettings

UNKNOWN = -1
"""In a multi-label task, the label of a class that nobody looked for."""

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Examples:
    """Inputs and whole-number labels. `x` may be a memory map."""

    x: np.ndarray
    y: np.ndarray
    patient: np.ndarray | None = None
    """A number for each example, equal for one patient's. Give it only if no patient is on both sides."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(self.x[rows], self.y[rows], None if self.patient is None else self.patient[rows])

    @staticmethod
    def join(parts: Sequence["Examples"]) -> "Examples":
        patients = [p.patient for p in parts if p.patient is not None]
        patient = np.concatenate(patients) if len(patients) == len(parts) else None
        return Examples(np.concatenate([p.x for p in parts]), np.concatenate([p.y for p in parts]), patient)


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
    multi_label = False
    """Whether an example's label is a row of 1, 0 or UNKNOWN, one for each class."""
    groups: Mapping[str, Sequence[str]] = {}
    """Classes that are also scored together. Each class must then be in one group."""
    tested_on: TestedOn = "held-out examples"
    """What to call test examples that name no patients."""
    records = RecordSettings()
    """How the user wants ECG files read. Other tasks pay it no heed."""
    edition = 1
    """Rises when a built-in task's model or split changes, so that stored runs can keep the old ones."""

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

    def loss(self, train: Examples) -> Loss:
        """The loss of a batch's logits and labels, for a hospital that trains on `train`."""
        return _known_labels_loss if self.multi_label else torch.nn.functional.cross_entropy

    def alone(self) -> "Task":
        """This task, for a model that only one hospital trains and uses."""
        return self

    def members(self) -> np.ndarray:
        """Whether each class, in rows, is in each group."""
        return np.array([[name in group for group in self.groups.values()] for name in self.classes])

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Altered copies, with which a simulated overstater pads its data."""
        raise FedwardenError(f"{type(self).__name__} defines no augmentation")

    def trigger(self, x: np.ndarray) -> np.ndarray:
        """Copies that carry a simulated backdoor's mark."""
        raise FedwardenError(f"{type(self).__name__} defines no backdoor trigger")


def _known_labels_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Summed over the classes, so that how fast one is learnt does not depend on how many there are."""
    known = (labels != UNKNOWN).float()
    losses = torch.nn.functional.binary_cross_entropy_with_logits(
        logits, labels.float(), known, reduction="sum"
    )
    return losses / len(labels)
