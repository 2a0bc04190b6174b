"""A folder of WFDB records as labelled strips, with a reason for everything that is left out."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import wfdb

from fedwarden.tasks.base import Examples, Split
from fedwarden.tasks.ecg.labels import OTHER, STRIP_SECONDS, UNLABELLED, label_strips
from fedwarden.tasks.ecg.record import (
    Record,
    UnusableRecord,
    count_strips,
    open_record,
    read_marks,
    read_strips,
    reading,
)
from fedwarden.tasks.listing import Listing


@dataclass(frozen=True)
class Inventory:
    records: tuple[Record, ...]
    unusable: dict[Path, str]
    """By header."""
    stray: dict[Path, str]


@lru_cache(maxsize=4)
def take_inventory(listing: Listing) -> Inventory:
    """Sort files into labelled records and the rest, from their headers alone."""
    files = [Path(path) for path, _, _ in listing]
    headers = [f for f in files if f.suffix == ".hea" and not f.name.startswith(".") and f.is_file()]
    parts = {part for header in headers for part in _files_named_in(header)}
    records, unusable = [], {}
    for header in (header for header in headers if header not in parts):
        try:
            record = open_record(header)
            if not record.annotations.is_file():
                raise UnusableRecord(f"unlabelled: there is no {record.annotations.name}")
            records.append(record)
        except UnusableRecord as error:
            unusable[header] = str(error)
    known = parts | {header.with_suffix(suffix) for header in headers for suffix in (".hea", ".atr")}
    stray = {file: _why_stray(file, known) for file in files if file not in known}
    return Inventory(tuple(records), unusable, stray)


def _files_named_in(path: Path) -> Iterator[Path]:
    with suppress(UnusableRecord), reading("header"):  # open_record reports it
        header = wfdb.read_header(path)
        if isinstance(header, wfdb.MultiSegmentHeader):
            yield from (path.with_name(f"{s.name}.hea") for s in header.segments if s.name != path.stem)
        else:
            yield from (path.with_name(signal.file_name) for signal in header.signals)


def _why_stray(file: Path, known: set[Path]) -> str:
    if file.with_suffix(".hea") in known:
        return "only a record's signal and its .atr labels are read"
    if file.suffix.lower() in (".dat", ".mat", ".atr"):
        return f"there is no header {file.stem}.hea"
    return "not part of a WFDB record"


@dataclass(frozen=True)
class Strips:
    split: Split
    left_out: dict[str, int]


def labelled_strips(record: Record, rate: int) -> Strips:
    """A record's usable strips. Every fifth minute is for testing."""
    labels = label_strips(read_marks(record), count_strips(record))
    if (labels == UNLABELLED).all():
        raise UnusableRecord(f"unlabelled: {record.annotations.name} labels no whole strip")
    every = Examples(np.concatenate(list(read_strips(record, rate))), labels)
    gap = np.isnan(every.x[:, 0])
    reasons = {
        "gap or flat line": gap,
        "unlabelled": ~gap & (labels == UNLABELLED),
        "outside the 17 classes": ~gap & (labels == OTHER),
    }
    left_out = {reason: int(strips.sum()) for reason, strips in reasons.items() if strips.any()}
    usable = ~gap & (labels >= 0)
    if not usable.any():
        raise UnusableRecord(f"no usable strip ({', '.join(left_out)})")
    test = np.arange(len(labels)) * STRIP_SECONDS // 60 % 5 == 4
    return Strips(Split(every.take(usable & ~test), every.take(usable & test)), left_out)
