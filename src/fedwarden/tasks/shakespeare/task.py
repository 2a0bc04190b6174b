"""The Shakespeare tasks."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Partition, Split, Task
from fedwarden.tasks.dealing import shares
from fedwarden.tasks.listing import list_files
from fedwarden.tasks.shakespeare.roles import CHARACTERS, read_roles
from fedwarden.training_settings import TrainingSettings

_EMBEDDING = 8
_TEST_SHARE = 0.2


class CharacterLstm(nn.Module):
    """From characters (n, time) to scores for each next character (n, characters, time)."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(CHARACTERS), _EMBEDDING)
        self.lstm = nn.LSTM(_EMBEDDING, width, layers, batch_first=True)
        self.output = nn.Linear(width, len(CHARACTERS))

    def forward(self, characters: torch.Tensor) -> torch.Tensor:
        states, _ = self.lstm(self.embedding(characters))
        return self.output(states).transpose(1, 2)


class Shakespeare(Task):
    """The LSTM of McMahan et al. (2017), trained as in the paper on overstated sizes."""

    classes = CHARACTERS
    training = TrainingSettings(epochs=5, batch_size=10, optimizer="sgd", learning_rate=1.47, final_rate=1)
    length = 80
    """Characters in one example."""
    kept = 1.0
    """The part of each role that is used."""

    def model(self) -> nn.Module:
        return CharacterLstm(width=256, layers=2)

    def load(self, data: Path) -> Split:
        return Split.join([self._cut(role) for role in read_roles(list_files(data), data)])

    def shard(self, data: Path, partition: Partition, client: int) -> Split:
        """One of the longest roles, in random order. A `spread` shortens them until they have its sizes."""
        partition.check(client)
        roles = read_roles(list_files(data), data)[: partition.clients]
        if len(roles) < partition.clients:
            raise FedwardenError(f"{data} has only {len(roles)} roles for {partition.clients} clients")
        parts = shares(partition)
        ties = np.random.default_rng([partition.seed, 0]).random(partition.clients)
        ranks = np.lexsort((ties, -parts)).argsort()
        role = roles[ranks[client]]
        if partition.spread > 1:
            whole = min(len(roles[rank]) / part for rank, part in zip(ranks, parts, strict=True))
            role = role[: round(whole * parts[client])]
        split = self._cut(role)
        if not len(split.train):
            raise FedwardenError(f"{data} has too few long roles for {partition.clients} clients")
        return split

    def inputs(self, x: np.ndarray, rng: np.random.Generator | None = None) -> torch.Tensor:
        return torch.from_numpy(x).long()

    def _cut(self, role: np.ndarray) -> Split:
        """Pieces of one length; the role's last lines are for testing."""
        count = int(max(len(role) - 1, 0) * self.kept) // self.length
        x, y = (role[shift:][: count * self.length].reshape(count, self.length) for shift in (0, 1))
        pieces, trained = Examples(x, y.astype(np.int64)), count - int(count * _TEST_SHARE)
        return Split(pieces.take(slice(trained)), pieces.take(slice(trained, None)))


class SmallShakespeare(Shakespeare):
    """For CPUs: a narrow LSTM on the first half of each role."""

    training = Shakespeare.training.model_copy(update={"epochs": 1})
    length = 40
    kept = 0.5

    def model(self) -> nn.Module:
        return CharacterLstm(width=48, layers=1)
