"""Labelling records with a trained model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from scipy.special import expit, softmax

from fedwarden.errors import FedwardenError
from fedwarden.tasks.ecg.formats import format_of, read_channels
from fedwarden.tasks.ecg.inventory import Entry, find_records, open_entry, why_stray
from fedwarden.tasks.ecg.labels import STRIP_SECONDS
from fedwarden.tasks.ecg.leads import check_rate, choose_lead, millivolts_per_unit
from fedwarden.tasks.ecg.record import open_record, read_strips, resample
from fedwarden.tasks.ecg.record_task import RecordTask
from fedwarden.tasks.ecg.wfdb_files import UnusableRecord, beside
from fedwarden.tasks.ecg12.resting import read_resting
from fedwarden.tasks.ecg12.task import Ecg12
from fedwarden.tasks.listing import list_files
from fedwarden.tasks.models import decide, logits
from fedwarden.tasks.trained import Trained

_BLOCK_STRIPS, _BLOCK_RECORDS = 256, 64
Found = TypeVar("Found")


@dataclass(frozen=True)
class LabelledStrip:
    start: int
    """In seconds."""
    label: str | None
    """None for a strip with a gap or a flat line."""
    probability: float | None


@dataclass(frozen=True)
class Prediction:
    record: str
    lead: str
    synthetic: bool
    """Whether the model was trained on synthetic ECG."""
    strips: list[LabelledStrip]
    format: int = 1


@dataclass(frozen=True)
class Diagnoses:
    record: str
    synthetic: bool
    diagnoses: dict[str, float]
    """Probabilities, by SNOMED CT code."""
    format: int = 1


def records_at(place: Path) -> tuple[list[Entry], dict[Path, str]]:
    """The records in a folder, with the files that cannot be one; or the record that `place` names."""
    if place.is_dir():
        files = [Path(path) for path, _, _ in list_files(place)]
        entries, unusable = find_records(files, place.absolute())
        exports = {file: why_stray(file) for file in files if file.suffix.lower() in (".xml", ".scp")}
        return entries, unusable | exports
    # A WFDB record may be given by its name or by any of its files.
    for file in (place, beside(place, f"{place.name}.hea"), beside(place, f"{place.stem}.hea")):
        if form := format_of(file):
            try:
                return [open_entry(file.absolute(), file.absolute().parent, form)], {}
            except UnusableRecord as error:
                raise FedwardenError(f"{file}: {error}") from error
    if place.is_file():
        raise FedwardenError(f"{place}: {why_stray(place)}")
    raise FedwardenError(f"{place} does not exist, and is not a WFDB record: there is no {place.stem}.hea")


def predict(
    trained: Trained, entries: Sequence[Entry], skipped: dict[Path, str]
) -> Iterator[Prediction | Diagnoses]:
    """A record that cannot be used goes into `skipped`, with the reason."""

    def each(work: Callable[[Entry], Found], some: Sequence[Entry]) -> Iterator[Found]:
        for entry in some:
            try:
                yield work(entry)
            except UnusableRecord as error:
                skipped[entry.path] = str(error)

    if not isinstance(task := trained.task, Ecg12):
        yield from each(partial(_label_strips, trained), entries)
        return
    for start in range(0, len(entries), _BLOCK_RECORDS):
        block = entries[start : start + _BLOCK_RECORDS]
        if read := list(each(lambda entry: (entry.name, read_resting(entry, task.rate).strips), block)):
            yield from _diagnose(trained, task, *zip(*read, strict=True))


def _diagnose(
    trained: Trained, task: Ecg12, names: Sequence[str], strips: Sequence[np.ndarray]
) -> Iterator[Diagnoses]:
    """Many records go through the model at once, since one alone takes several times as long."""
    scores, codes = logits(task, trained.model, np.concatenate(strips)), [d.codes[0] for d in task.diagnoses]
    by_record = np.split(expit(scores), np.cumsum(list(map(len, strips)))[:-1])
    for name, chances in zip(names, by_record, strict=True):
        overall = np.where(task.passing, chances.max(0), chances.mean(0)).astype(float).round(6).tolist()
        yield Diagnoses(name, trained.summary.synthetic, dict(zip(codes, overall, strict=True)))


def _label_strips(trained: Trained, entry: Entry) -> Prediction:
    task = trained.task
    assert isinstance(task, RecordTask)
    lead, blocks = _one_lead(entry, task)
    strips: list[LabelledStrip] = []
    for block in blocks:
        scores = logits(task, trained.model, np.nan_to_num(block))
        for gap, said, chances in zip(
            np.isnan(block[:, 0]), decide(task, scores), softmax(scores, 1), strict=True
        ):
            best = (None, None) if gap else (task.classes[said], round(float(chances[said]), 4))
            strips.append(LabelledStrip(len(strips) * STRIP_SECONDS, *best))
    return Prediction(entry.name, lead, trained.summary.synthetic, strips)


def _one_lead(entry: Entry, task: RecordTask) -> tuple[str, Iterator[np.ndarray]]:
    if entry.form == "wfdb":
        record = open_record(entry.path, task.records.channel)
        return record.lead, read_strips(record, task.rate)
    channels = read_channels(entry.path, entry.form)
    chosen = channels[choose_lead([channel.name for channel in channels], task.records.channel)]
    check_rate(chosen.rate)
    lead, count = chosen.name or "unnamed", int(chosen.seconds // STRIP_SECONDS)
    if not count:
        raise UnusableRecord(f"{chosen.seconds:g} s long, shorter than one strip")
    scale = millivolts_per_unit(lead, chosen.units)
    spans = ((first, min(_BLOCK_STRIPS, count - first)) for first in range(0, count, _BLOCK_STRIPS))
    return lead, (resample(scale * chosen.strips(first, n, STRIP_SECONDS), task.rate) for first, n in spans)
