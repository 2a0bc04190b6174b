"""What a hospital would train on, and what is left out."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedwarden.tasks.ecg.folder import labelled_strips, take_inventory
from fedwarden.tasks.ecg.labels import CLASSES
from fedwarden.tasks.ecg.record import UnusableRecord
from fedwarden.tasks.listing import list_files

_ANY_RATE = 1  # strips are only counted


@dataclass(frozen=True)
class UsedRecord:
    record: str
    lead: str
    rate: float
    seconds: float
    train: int
    test: int
    left_out: dict[str, int]


@dataclass(frozen=True)
class SkippedFile:
    file: str
    reason: str


@dataclass(frozen=True)
class DataCheck:
    format: int = 1
    labels: dict[str, int] = field(default_factory=lambda: dict.fromkeys(CLASSES, 0))
    """Strips of each class, for training and testing together."""
    records: list[UsedRecord] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)


def check_folder(folder: Path) -> DataCheck:
    """Read every record by the path that training takes."""
    inventory, root, check = take_inventory(list_files(folder)), folder.absolute(), DataCheck()
    unusable = dict(inventory.unusable)
    for record in inventory.records:
        try:
            strips = labelled_strips(record, _ANY_RATE)
        except UnusableRecord as error:
            unusable[record.header] = str(error)
            continue
        train, test = strips.split.train.y, strips.split.test.y
        for name, count in zip(CLASSES, np.bincount(np.append(train, test)).tolist(), strict=False):
            check.labels[name] += count
        name = str(record.header.relative_to(root).with_suffix(""))
        check.records.append(
            UsedRecord(name, record.lead, record.rate, record.seconds, len(train), len(test), strips.left_out)
        )
    for path, reason in [*sorted(unusable.items()), *inventory.stray.items()]:
        check.skipped.append(SkippedFile(str(path.relative_to(root)), reason))
    return check
