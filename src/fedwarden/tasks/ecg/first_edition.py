"""The ECG tasks as release 0.3 had them: a plain CNN, tested on every fifth minute of each record.

Runs stored by that release need them, and so does the data-injection experiment.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from fedwarden.errors import FedwardenError
from fedwarden.record_settings import RecordSettings
from fedwarden.tasks.base import Examples, Partition, Split, Task
from fedwarden.tasks.ecg.folder import labelled_strips, open_labelled
from fedwarden.tasks.ecg.inventory import Entry, take_inventory
from fedwarden.tasks.ecg.labels import CLASSES, STRIP_SECONDS
from fedwarden.tasks.ecg.network import EcgNet, Layer
from fedwarden.tasks.ecg.patients import by_convention
from fedwarden.tasks.ecg.record import read_marks
from fedwarden.tasks.ecg.record_task import warn
from fedwarden.tasks.ecg.subjects import deal_subjects
from fedwarden.tasks.ecg.task import FOR_ANY_NETWORK, Ecg, SmallEcg
from fedwarden.tasks.ecg.wfdb_files import UnusableRecord
from fedwarden.tasks.listing import Listing, list_files
from fedwarden.tasks.spool import spool

_Folder = tuple[Listing, Path, RecordSettings]


class FirstEcg(Ecg):
    groups: Mapping[str, Sequence[str]] = {}
    training = FOR_ANY_NETWORK
    tested_on = "the training patients"
    edition = 1

    def model(self) -> torch.nn.Module:
        layers = [
            Layer(16, 12, stride=2, pool=2),
            Layer(32, 5, pool=3, groups=4),
            Layer(48, 5, pool=3, groups=4),
            Layer(64, 5, pool=2, groups=4),
            Layer(64, 3),
        ]
        return EcgNet(layers, 64, len(CLASSES))

    def load(self, data: Path) -> Split:
        entries = sorted(
            (e for subject in _subjects(self._folder(data)) for e in subject), key=lambda e: str(e.path)
        )
        train = spool(split.train for split in _read(entries, self.records, self.rate) if len(split.train))
        if train is None:
            raise self.nothing_usable(data)
        tests = _read(entries, self.records, self.rate, quiet=True)
        return Split(train, spool(split.test for split in tests if len(split.test)) or train.take(slice(0)))

    def shard(self, data: Path, partition: Partition, client: int) -> Split:
        partition.check(client)
        folder = self._folder(data)
        if not (subjects := _subjects(folder)):
            raise self.nothing_usable(data)
        paced = _paced_subjects(folder) if partition.paced else ()
        parts = [
            Split(portion.of(split.train), portion.of(split.test))
            for portion in deal_subjects(len(subjects), partition, client, paced)
            for split in _read_subject(folder, portion.subject, self.rate)
        ]
        if not any(len(part.train) for part in parts):
            raise FedwardenError(f"{data} has too few usable strips for {partition.clients} clients")
        return Split.join(parts)

    def test_set(self, data: Path, partition: Partition) -> Examples:
        return Task.test_set(self, data, partition)

    def inputs(self, x: np.ndarray, rng: np.random.Generator | None = None) -> torch.Tensor:
        if rng is not None:
            x = np.roll(x, rng.integers(x.shape[1]), axis=1)
        return torch.from_numpy(x).float()

    def _folder(self, data: Path) -> _Folder:
        return list_files(data), data.absolute(), self.records


class FirstSmallEcg(SmallEcg, FirstEcg):
    pass


def first_edition(task: type[Ecg]) -> type[Ecg]:
    """`task` with what it inherits from `Ecg` as it was then."""
    return FirstEcg if task is Ecg else type(task.__name__, (task, FirstEcg), {})


def _read(entries: list[Entry], settings: RecordSettings, rate: int, quiet: bool = False) -> Iterator[Split]:
    for entry in entries:
        try:
            reading, numbers = labelled_strips(entry, settings, rate)
        except UnusableRecord as error:
            if not quiet:
                warn(entry.path, error)
            continue
        test = numbers * STRIP_SECONDS // 60 % 5 == 4
        yield Split(reading.examples.take(~test), reading.examples.take(test))


@lru_cache(maxsize=4)
def _subjects(folder: _Folder) -> list[list[Entry]]:
    subjects: dict[tuple[Path, str], list[Entry]] = {}
    for entry in take_inventory(*folder).entries:
        try:
            open_labelled(entry, folder[2])
        except UnusableRecord as error:
            warn(entry.path, error)
            continue
        stem = entry.path.stem
        subjects.setdefault((entry.path.parent, by_convention(stem) or stem), []).append(entry)
    return list(subjects.values())


@lru_cache(maxsize=64)
def _read_subject(folder: _Folder, subject: int, rate: int) -> list[Split]:
    return list(_read(_subjects(folder)[subject], folder[2], rate))


@lru_cache(maxsize=4)
def _paced_subjects(folder: _Folder) -> list[int]:
    def is_paced(entry: Entry) -> bool:
        try:
            return bool(len(read_marks(*open_labelled(entry, folder[2])).beats("/")))
        except UnusableRecord:  # the client that is dealt it reports it
            return False

    return [subject for subject, entries in enumerate(_subjects(folder)) if any(map(is_paced, entries))]
