"""What a hospital would train on, and what is left out."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedwarden.record_settings import RecordSettings
from fedwarden.tasks.ecg.patients import held_out
from fedwarden.tasks.ecg.record_task import RecordTask
from fedwarden.tasks.ecg.task import Ecg
from fedwarden.tasks.ecg.wfdb_files import UnusableRecord
from fedwarden.tasks.ecg12.task import Ecg12


@dataclass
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


@dataclass
class DataCheck:
    format: int = 1
    task: str = "ecg"
    labels: dict[str, int] = field(default_factory=dict)
    """Examples of each class, for training and testing together."""
    never_coded: list[str] = field(default_factory=list)
    """The diagnoses that count as unknown here."""
    patients: dict[str, int] = field(default_factory=dict)
    records: list[UsedRecord] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)


def check_folder(folder: Path, settings: RecordSettings | None = None) -> DataCheck:
    """As `ecg` reads it, or as `ecg12` does where the folder holds resting ECGs instead."""
    long, resting = Ecg(), Ecg12()
    long.records = resting.records = settings or RecordSettings()
    first = check_for(long, "ecg", folder)
    if first.records:
        return first
    second = check_for(resting, "ecg12", folder)
    twelve = second.records or any("--task ecg12" in skipped.reason for skipped in first.skipped)
    return second if twelve else first


def check_for(task: RecordTask, name: str, folder: Path) -> DataCheck:
    """Read every record by the path that training takes."""
    inventory, root, check = task.inventory(folder), folder.absolute(), DataCheck(task=name)
    unusable, stray = dict(inventory.unusable), dict(inventory.stray)
    counts, patients = np.zeros(len(task.classes), int), []
    for entry in inventory.entries:
        try:
            found = task.read(entry)
        except UnusableRecord as error:
            unusable[entry.path] = str(error)
            continue
        y = found.examples.y
        counts += (y == 1).sum(0) if task.multi_label else np.bincount(y, minlength=len(counts))
        patients.append(entry.patient)
        check.records.append(
            UsedRecord(entry.name, found.lead, found.rate, found.seconds, len(y), 0, found.left_out)
        )
        for file in found.files:
            stray.pop(file, None)
    tested = held_out(np.array(patients, np.int64))
    for record in (check.records[index] for index in np.flatnonzero(tested)):
        record.train, record.test = 0, record.train
    check.patients = {
        side: len(set(np.array(patients)[rows])) for side, rows in (("train", ~tested), ("test", tested))
    }
    check.labels = dict(zip(task.classes, counts.tolist(), strict=True))
    if task.multi_label:
        check.never_coded = [name for name, count in check.labels.items() if not count]
    for path, reason in [*sorted(unusable.items()), *stray.items()]:
        check.skipped.append(SkippedFile(str(path.relative_to(root)), reason))
    return check
