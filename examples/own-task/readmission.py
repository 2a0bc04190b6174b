"""A task of your own: a small network on one table for each hospital."""

import csv
from pathlib import Path

import numpy as np
import torch

from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Split, Task
from fedwarden.training_settings import TrainingSettings

# Each column's centre and spread. They are fixed, so that every hospital scales alike.
FEATURES = {"age": (65, 15), "days_in_hospital": (5, 4), "earlier_stays": (1, 1.5)}
LABEL = "readmitted"


class Readmission(Task):
    classes = ("no", "yes")
    training = TrainingSettings(batch_size=32, learning_rate=0.01)

    def model(self) -> torch.nn.Module:
        return torch.nn.Sequential(
            torch.nn.Linear(len(FEATURES), 16), torch.nn.ReLU(), torch.nn.Linear(16, len(self.classes))
        )

    def load(self, data: Path) -> Split:
        table = data / "stays.csv"
        try:
            rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines(), restval=""))
            x = [
                [(float(row[name]) - mid) / spread for name, (mid, spread) in FEATURES.items()]
                for row in rows
            ]
            y = [self.classes.index(row[LABEL]) for row in rows]
            stays = Examples(np.asarray_chkfinite(x, np.float32), np.array(y))
        except (OSError, KeyError, ValueError) as error:
            wanted = f"numbers in {', '.join(FEATURES)} and yes or no in {LABEL}"
            raise FedwardenError(f"{table} must have {wanted}: {error}") from error
        test = np.arange(len(stays)) % 5 == 4
        return Split(stays.take(~test), stays.take(test))
