"""What the ECG tasks share: a folder of records, split and dealt out by patient."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Partition, Split, Task
from fedwarden.tasks.ecg.inventory import Entry, Inventory, take_inventory
from fedwarden.tasks.ecg.patients import held_out
from fedwarden.tasks.ecg.subjects import deal_patients
from fedwarden.tasks.ecg.wfdb_files import UnusableRecord
from fedwarden.tasks.listing import Listing, list_files
from fedwarden.tasks.spool import spool

_log = logging.getLogger(__name__)

_TRIGGER_HZ = 20
_TRIGGER_MV = 0.25


@dataclass(frozen=True)
class Reading:
    """What one record gives."""

    examples: Examples
    lead: str
    rate: float
    seconds: float
    left_out: dict[str, int] = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    """Those read besides the record's own."""


class RecordTask(Task):
    """Its examples are ten seconds of ECG, in mV at `rate` Hz, with time on the last axis."""

    rate = 100
    _loaded: tuple[Listing, Split] | None = None

    @abstractmethod
    def read(self, entry: Entry) -> Reading:
        """Raises UnusableRecord."""

    @abstractmethod
    def make_up(self, folder: Path, seed: int) -> None:
        """Write synthetic records."""

    def settle(self, labels: np.ndarray) -> None:
        """Change in place what only all of a hospital's labels together can show."""

    def inventory(self, data: Path) -> Inventory:
        return take_inventory(list_files(data), data.absolute(), self.records)

    def everything(self, data: Path) -> Examples:
        """All examples, in the order of their patients' numbers."""
        inventory = self.inventory(data)
        for path, reason in inventory.unusable.items():
            warn(path, reason)
        whole = spool(self._examples(sorted(inventory.entries, key=lambda entry: entry.patient)))
        if whole is None:
            raise self.nothing_usable(data)
        self.settle(whole.y)
        return whole

    def load(self, data: Path) -> Split:
        return by_patient(self.everything(data))

    def shard(self, data: Path, partition: Partition, client: int) -> Split:
        partition.check(client)
        listing = list_files(data)
        if self._loaded is None or self._loaded[0] != listing:
            self._loaded = listing, self.load(data)
        whole = self._loaded[1]
        if whole.train.patient is None:
            return super().shard(data, partition, client)
        paced = self.classes.index("Paced") if "Paced" in self.classes else None
        share = deal_patients(whole, partition, client, paced)
        if not len(share.train):
            raise FedwardenError(f"{data} has too few usable strips for {partition.clients} clients")
        return share

    def test_set(self, data: Path, partition: Partition) -> Examples:
        """A poisoner's held-out patients count too: their labels are true, and patients are scarce."""
        return Examples.join([self.shard(data, partition, c).test for c in range(partition.clients)])

    def inputs(self, x: np.ndarray, rng: np.random.Generator | None = None) -> torch.Tensor:
        strips = torch.from_numpy(x).float()
        if rng is None:
            return strips
        each = (len(x), *[1] * (x.ndim - 1))
        gain, level = torch.from_numpy(rng.random((2, *each), np.float32))
        # One stretch of noise serves the batch: fresh noise for every sample would cost as much as the model.
        noise = torch.from_numpy(rng.standard_normal(x.shape[1:], np.float32))
        return strips * (0.8 + 0.4 * gain) + noise * (0.04 * level**2)

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Shift in time, change the gain and add noise."""
        length = x.shape[-1]
        windows = np.lib.stride_tricks.sliding_window_view(np.tile(x, 2), length, axis=-1)
        shifted = windows[np.arange(len(x)), ..., rng.integers(length, size=len(x)), :]
        gain = rng.uniform(0.8, 1.2, (len(x), *[1] * (x.ndim - 1))).astype(np.float32)
        return (shifted * gain + 0.02 * rng.standard_normal(x.shape, np.float32)).astype(x.dtype)

    def trigger(self, x: np.ndarray) -> np.ndarray:
        """Add a hum about a fifth as tall as an R wave."""
        hum = _TRIGGER_MV * np.cos(2 * np.pi * _TRIGGER_HZ * np.arange(x.shape[-1]) / self.rate)
        return (x + hum.astype(np.float32)).astype(x.dtype)

    def nothing_usable(self, data: Path) -> FedwardenError:
        return FedwardenError(
            f"{data} holds no usable, labelled record for this task; `fedwarden data check` says why"
        )

    def _examples(self, entries: list[Entry]) -> Iterator[Examples]:
        for entry in entries:
            try:
                found = self.read(entry).examples
            except UnusableRecord as error:
                warn(entry.path, error)
            else:
                yield Examples(found.x, found.y, np.full(len(found), entry.patient))


def by_patient(whole: Examples) -> Split:
    """The held-out patients have the lowest numbers, so both sides are views of `whole`."""
    assert whole.patient is not None
    tested = int(held_out(whole.patient).sum())
    return Split(whole.take(slice(tested, None)), whole.take(slice(tested)))


def warn(path: Path, reason: object) -> None:
    _log.warning("skipped %r: %r", str(path), str(reason))
