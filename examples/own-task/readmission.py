"""A task of your own: a small network on one table for each hospital."""

import csv
from collections.abc import Iterator
from itertools import zip_longest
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
        table, x, y = data / "stays.csv", [], []
        for line, row in read_rows(table):
            try:
                x.append([(number(row[name]) - mid) / spread for name, (mid, spread) in FEATURES.items()])
                y.append(self.classes.index(row[LABEL]))
            except ValueError:
                wanted = f"numbers in {', '.join(FEATURES)} and yes or no in {LABEL}"
                raise FedwardenError(f"{table}, line {line}, must have {wanted}") from None
        stays = Examples(np.array(x, np.float32), np.array(y))
        test = np.arange(len(stays)) % 5 == 4
        return Split(stays.take(~test), stays.take(test))


def read_rows(table: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row with its line, in lower case. Spreadsheets part cells by commas, semicolons or tabs."""
    try:
        lines = table.read_text("utf-8-sig", "replace").lower().splitlines() or [""]
    except OSError as error:
        raise FedwardenError(f"cannot read {table}: {error.strerror}") from None
    reader = csv.reader(lines, delimiter=max(",;\t", key=lines[0].count))
    headings = [cell.strip().replace(" ", "_") for cell in next(reader)]
    if missing := [name for name in (*FEATURES, LABEL) if name not in headings]:
        raise FedwardenError(f"{table} has no column {', '.join(missing)} in its first line")
    for cells in reader:
        if any(cells):
            yield reader.line_num, dict(zip_longest(headings, map(str.strip, cells), fillvalue=""))


def number(text: str) -> float:
    return float(np.asarray_chkfinite(float(text.replace(",", "."))))
