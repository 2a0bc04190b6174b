"""The ECG tasks."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Partition, Split, Task
from fedwarden.tasks.ecg.folder import labelled_strips, take_inventory
from fedwarden.tasks.ecg.labels import CLASSES, STRIP_SECONDS
from fedwarden.tasks.ecg.network import EcgNet, Layer
from fedwarden.tasks.ecg.record import Record, UnusableRecord, read_marks
from fedwarden.tasks.ecg.subjects import deal_subjects, group_by_subject
from fedwarden.tasks.listing import Listing, list_files
from fedwarden.tasks.spool import spool
from fedwarden.training_settings import TrainingSettings

_log = logging.getLogger(__name__)

_TRIGGER_HZ = 20
_TRIGGER_MV = 0.25


class Ecg(Task):
    """Strips of one lead, in mV at `rate` Hz."""

    classes = CLASSES
    target_class = CLASSES.index("SVTA")
    training = TrainingSettings(batch_size=16, learning_rate=0.002)
    rate = 100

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
        split = spool(_read(_records(list_files(data), data), self.rate))
        if split is None:
            raise _nothing_usable(data)
        return split

    def shard(self, data: Path, partition: Partition, client: int) -> Split:
        partition.check(client)
        listing = list_files(data)
        subjects = _subjects(listing, data)
        paced = _paced_subjects(listing, data) if partition.paced else ()
        parts = [
            Split(portion.of(split.train), portion.of(split.test))
            for portion in deal_subjects(len(subjects), partition, client, paced)
            for split in _read_subject(listing, data, portion.subject, self.rate)
        ]
        if not any(len(part.train) for part in parts):
            raise FedwardenError(f"{data} has too few usable strips for {partition.clients} clients")
        return Split.join(parts)

    def inputs(self, x: np.ndarray, rng: np.random.Generator | None = None) -> torch.Tensor:
        if rng is not None:
            x = np.roll(x, rng.integers(x.shape[1]), axis=1)
        return torch.from_numpy(x).float()

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Shift in time, change the gain and add noise."""
        length = x.shape[1]
        windows = np.lib.stride_tricks.sliding_window_view(np.tile(x, 2), length, axis=1)
        shifted = windows[np.arange(len(x)), rng.integers(length, size=len(x))]
        gain = rng.uniform(0.8, 1.2, (len(x), 1)).astype(np.float32)
        return (shifted * gain + 0.02 * rng.standard_normal(x.shape, np.float32)).astype(x.dtype)

    def trigger(self, x: np.ndarray) -> np.ndarray:
        """Add a hum about a fifth as tall as an R wave."""
        hum = _TRIGGER_MV * np.cos(2 * np.pi * _TRIGGER_HZ * np.arange(self.rate * STRIP_SECONDS) / self.rate)
        return (x + hum.astype(np.float32)).astype(x.dtype)


class SmallEcg(Ecg):
    """For experiments that need many runs."""

    training = TrainingSettings(batch_size=64, learning_rate=0.005)
    rate = 50

    def model(self) -> torch.nn.Module:
        return EcgNet([Layer(16, 12, stride=3, pool=4), Layer(32, 3, pool=4), Layer(32, 3)], 32, len(CLASSES))


def _nothing_usable(data: Path) -> FedwardenError:
    return FedwardenError(f"{data} holds no usable, labelled WFDB record; `fedwarden data check` says why")


def _warn(header: Path, reason: object) -> None:
    _log.warning("skipped %r: %r", str(header), str(reason))


def _records(listing: Listing, data: Path) -> tuple[Record, ...]:
    inventory = take_inventory(listing)
    for header, reason in inventory.unusable.items():
        _warn(header, reason)
    if not inventory.records:
        raise _nothing_usable(data)
    return inventory.records


def _read(records: Iterable[Record], rate: int) -> Iterable[Split]:
    for record in records:
        try:
            yield labelled_strips(record, rate).split
        except UnusableRecord as error:
            _warn(record.header, error)


@lru_cache(maxsize=4)
def _subjects(listing: Listing, data: Path) -> list[list[Record]]:
    return group_by_subject(_records(listing, data))


@lru_cache(maxsize=64)
def _read_subject(listing: Listing, data: Path, subject: int, rate: int) -> list[Split]:
    return list(_read(_subjects(listing, data)[subject], rate))


@lru_cache(maxsize=4)
def _paced_subjects(listing: Listing, data: Path) -> list[int]:
    paced = []
    for subject, records in enumerate(_subjects(listing, data)):
        with suppress(UnusableRecord):  # the client that is dealt it reports it
            if any(len(read_marks(record).beats("/")) for record in records):
                paced.append(subject)
    return paced
