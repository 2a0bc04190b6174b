"""The tasks on one lead of a long recording."""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path

import numpy as np
import torch

from fedwarden.tasks.base import Examples, Loss
from fedwarden.tasks.ecg.folder import labelled_strips
from fedwarden.tasks.ecg.inventory import Entry
from fedwarden.tasks.ecg.labels import CLASSES, GROUPS
from fedwarden.tasks.ecg.network import EcgNet, Layer
from fedwarden.tasks.ecg.record_task import Reading, RecordTask
from fedwarden.tasks.ecg.rhythm_network import RhythmNet
from fedwarden.tasks.ecg.synthetic import write_synthetic
from fedwarden.training_settings import TrainingSettings

FOR_ANY_NETWORK = TrainingSettings(batch_size=16, learning_rate=0.002)


class Ecg(RecordTask):
    """Strips of one lead, in mV at `rate` Hz."""

    classes = CLASSES
    groups: Mapping[str, Sequence[str]] = GROUPS
    target_class = CLASSES.index("SVTA")
    # Adam takes full steps against a class that a hospital lacks, and so outvotes the one that has it.
    training = TrainingSettings(batch_size=64, optimizer="sgd", learning_rate=0.4)
    balance = 0.3
    """0 learns the classes as often as they occur, and 1 as if every group were equally common."""
    edition = 2

    def model(self) -> torch.nn.Module:
        return RhythmNet(self.rate)

    def read(self, entry: Entry) -> Reading:
        return labelled_strips(entry, self.records, self.rate)[0]

    def make_up(self, folder: Path, seed: int) -> None:
        write_synthetic(folder, seed)

    def loss(self, train: Examples) -> Loss:
        """Adds the hospital's own frequencies to the logits, so that the model need not learn them.

        A hospital without paced patients then does not teach the model that there are none.
        """
        if not self.groups:
            return super().loss(train)
        members = self.members()
        counts = np.bincount(train.y, minlength=len(members)) @ members + 5
        shift = torch.tensor(self.balance * members @ np.log(counts / counts.sum()), dtype=torch.float32)
        return lambda logits, labels: torch.nn.functional.cross_entropy(
            logits + shift.to(logits.device), labels
        )

    def alone(self) -> "Ecg":
        """A model for one hospital should know that hospital's frequencies."""
        own = copy(self)
        own.balance = 0
        return own

    def __init_subclass__(cls) -> None:
        """These groups do not fit other classes, nor this learning rate another network."""
        if cls.model is not Ecg.model and cls.training is Ecg.training:
            cls.training = FOR_ANY_NETWORK
        if cls.classes is not CLASSES and cls.groups is GROUPS:
            cls.groups = {}


class SmallEcg(Ecg):
    """A small CNN on the raw strip, for experiments."""

    training = TrainingSettings(batch_size=64, learning_rate=0.005)
    rate = 50

    def model(self) -> torch.nn.Module:
        return EcgNet([Layer(16, 12, stride=3, pool=4), Layer(32, 3, pool=4), Layer(32, 3)], 32, len(CLASSES))
