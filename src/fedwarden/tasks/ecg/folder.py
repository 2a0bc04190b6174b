"""A WFDB record as labelled strips, with a reason for everything that is left out."""

from pathlib import Path

import numpy as np

from fedwarden.record_settings import RecordSettings
from fedwarden.tasks.base import Examples
from fedwarden.tasks.ecg.inventory import Entry
from fedwarden.tasks.ecg.labels import NOT_STATED, OTHER, UNLABELLED, label_strips
from fedwarden.tasks.ecg.record import Record, count_strips, open_record, read_marks, read_strips
from fedwarden.tasks.ecg.record_task import Reading
from fedwarden.tasks.ecg.wfdb_files import UnusableRecord, beside

_REFERENCE_ANNOTATORS = ("atr", "ecg")
# CPSC 2021 marks only the episodes, and says in the header that the rest is free of them.
_STARTS_NORMAL = {"non atrial fibrillation", "paroxysmal atrial fibrillation"}
_REASONS = {
    UNLABELLED: "unlabelled",
    OTHER: "outside the 17 classes",
    NOT_STATED: "not stated to be sinus rhythm (see assume_sinus)",
}


def open_labelled(entry: Entry, settings: RecordSettings) -> tuple[Record, Path]:
    """The record, and its annotation file."""
    if entry.form != "wfdb":
        raise UnusableRecord(f"{entry.form.upper()} has no beat labels: a resting ECG needs --task ecg12")
    record, stem = open_record(entry.path, settings.channel), entry.path.stem
    annotators = [settings.annotator.lstrip(".")] if settings.annotator else _REFERENCE_ANNOTATORS
    for annotator in annotators:
        if (file := beside(entry.path, f"{stem}.{annotator}")).is_file() and file not in entry.parts:
            return record, file
    advice = ""
    if entry.rows or any(line.lower().startswith("dx") for line in entry.comments):
        advice = "; diagnoses for a whole record need --task ecg12"
    elif others := _other_suffixes(entry):
        advice = f"; if {' or '.join(others[:3])} holds its labels, name it with --annotator"
    raise UnusableRecord(f"unlabelled: there is no {stem}.{annotators[0]}{advice}")


def labelled_strips(entry: Entry, settings: RecordSettings, rate: int) -> tuple[Reading, np.ndarray]:
    """A record's usable strips, and the number of each within the record."""
    record, annotations = open_labelled(entry, settings)
    marks = read_marks(record, annotations)
    if _STARTS_NORMAL.intersection(entry.comments):
        marks = marks.starting_normal()
    labels = label_strips(marks, count_strips(record), assume_sinus=settings.assume_sinus)
    if (labels == UNLABELLED).all():
        raise UnusableRecord(f"unlabelled: {annotations.name} labels no whole strip")
    every = Examples(np.concatenate(list(read_strips(record, rate))), labels)
    gap = np.isnan(every.x[:, 0])
    reasons = {"gap or flat line": gap} | {text: ~gap & (labels == code) for code, text in _REASONS.items()}
    left_out = {reason: int(strips.sum()) for reason, strips in reasons.items() if strips.any()}
    usable = np.flatnonzero(~gap & (labels >= 0))
    if not len(usable):
        raise UnusableRecord(f"no usable strip ({', '.join(left_out)})")
    return Reading(
        every.take(usable), record.lead, record.rate, record.seconds, left_out, (annotations,)
    ), usable


def _other_suffixes(entry: Entry) -> list[str]:
    """A few likely ones only: listing the folder for each record would take quadratic time."""
    files = (
        beside(entry.path, f"{entry.path.stem}.{name}")
        for name in ("qrs", "qrsc", "ari", "ann", "man", "ref")
    )
    return [file.suffix for file in files if file.is_file()]
