"""The task on resting 12-lead ECGs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from fedwarden.tasks.base import UNKNOWN, Examples
from fedwarden.tasks.ecg.inventory import Entry
from fedwarden.tasks.ecg.labels import STRIP_SECONDS
from fedwarden.tasks.ecg.record_task import Reading, RecordTask
from fedwarden.tasks.ecg12.diagnoses import DEFAULT, PASSING, Diagnosis
from fedwarden.tasks.ecg12.labels import labels_of
from fedwarden.tasks.ecg12.network import RestingNet
from fedwarden.tasks.ecg12.resting import read_resting
from fedwarden.tasks.ecg12.synthetic import write_synthetic
from fedwarden.training_settings import TrainingSettings


class Ecg12(RecordTask):
    """One example a record: (12, samples) in mV at `rate` Hz, with a label for each diagnosis."""

    multi_label = True
    training = TrainingSettings(batch_size=64, optimizer="sgd", learning_rate=0.2)

    def __init__(self, diagnoses: Sequence[Diagnosis] = DEFAULT) -> None:
        self.diagnoses = diagnoses
        self.classes = [one.name for one in diagnoses]
        self.passing = np.array([one.codes[0] in PASSING for one in diagnoses])

    def model(self) -> torch.nn.Module:
        return RestingNet(len(self.classes))

    def read(self, entry: Entry) -> Reading:
        resting, labels = read_resting(entry, self.rate), labels_of(entry, self.diagnoses)
        if resting.seconds > 1.1 * STRIP_SECONDS:  # the premature beat may lie outside the strip
            labels[self.passing & (labels == 1)] = UNKNOWN
        return Reading(Examples(resting.strips[:1], labels[None]), "12 leads", resting.rate, resting.seconds)

    def settle(self, labels: np.ndarray) -> None:
        """A diagnosis that a hospital never codes is unknown there, not absent."""
        labels[:, ~(labels == 1).any(0)] = UNKNOWN

    def make_up(self, folder: Path, seed: int) -> None:
        write_synthetic(folder, seed)
