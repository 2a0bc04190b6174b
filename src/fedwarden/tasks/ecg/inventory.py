"""The records in a folder, each with its patient and its rows in the label tables."""

import hashlib
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from fedwarden.errors import FedwardenError
from fedwarden.record_settings import RecordSettings
from fedwarden.tasks.ecg import label_table
from fedwarden.tasks.ecg.formats import Format, format_of, stated_patient
from fedwarden.tasks.ecg.label_table import Names, Row, read_table
from fedwarden.tasks.ecg.patients import by_convention, patient_number, plain_id
from fedwarden.tasks.ecg.wfdb_files import UnusableRecord, files_named_in, header_lines, reading
from fedwarden.tasks.listing import Listing

_EXPORT = "export the ECG from its machine or archive as a DICOM waveform, EDF or WFDB"
_ADVICE = {
    ".xml": f"a vendor's or HL7's XML is not read: {_EXPORT}",
    ".scp": f"SCP-ECG is not read: {_EXPORT}",
    ".pdf": f"a printout holds no samples: {_EXPORT}",
    ".xlsx": 'a workbook is not read: save the label table as "CSV UTF-8"',
    ".xls": 'a workbook is not read: save the label table as "CSV UTF-8"',
    ".csv": "no column of this table names a record",
    ".tsv": "no column of this table names a record",
}


@dataclass
class Entry:
    path: Path
    name: str
    """Its path from the data folder, without the suffix."""
    form: Format
    parts: list[Path] = field(default_factory=list)
    """The further files that a WFDB header names."""
    comments: list[str] = field(default_factory=list)
    stated: str = ""
    rows: list[Row] = field(default_factory=list)
    patient: int = 0


@dataclass(frozen=True)
class Inventory:
    entries: list[Entry]
    unusable: dict[Path, str]
    stray: dict[Path, str]


def open_entry(path: Path, root: Path, form: Format) -> Entry:
    name = path.relative_to(root)
    suffixed = form != "dicom" or path.suffix.lower() in (".dcm", ".dicom")
    entry = Entry(path, (name.with_suffix("") if suffixed else name).as_posix(), form)
    if form == "wfdb":
        with reading("its header cannot be read"):
            lines, entry.comments = header_lines(path)
            entry.parts = [part for part in files_named_in(path, lines) if part != path]
    entry.stated = plain_id(stated_patient(path, form, entry.comments))
    return entry


def find_records(files: list[Path], root: Path) -> tuple[list[Entry], dict[Path, str]]:
    entries, unusable = [], {}
    for file in files:
        try:
            if form := format_of(file):
                entries.append(open_entry(file, root, form))
        except UnusableRecord as error:
            unusable[file] = str(error)
    segments = {entry.path: entry.parts for entry in entries}
    for entry in entries:
        entry.parts = entry.parts + [file for part in entry.parts for file in segments.get(part, [])]
    parts = {part for entry in entries for part in entry.parts}
    return [entry for entry in entries if entry.path not in parts], unusable


@lru_cache(maxsize=2)
def take_inventory(listing: Listing, root: Path, settings: RecordSettings) -> Inventory:
    """Sort files into records and the rest, without reading a signal. `root` must be absolute."""
    files = [Path(path) for path, _, _ in listing]
    entries, unusable = find_records(files, root)
    tables = _join_tables(files, root, settings, entries, unusable)
    _name_patients(entries, settings, unusable)
    known = tables | unusable.keys() | {file for entry in entries for file in (entry.path, *entry.parts)}
    stems = {path.with_suffix("") for path in known}
    stray = {file: why_stray(file, file.with_suffix("") in stems) for file in files if file not in known}
    if settings.labels:
        stray |= {file: "`labels` names another table" for file in stray if _is_table(file)}
    return Inventory([entry for entry in entries if entry.path not in unusable], unusable, stray)


def why_stray(file: Path, beside_record: bool = False) -> str:
    suffix = file.suffix.lower()
    if beside_record:
        return "only a record's signal and its labels are read"
    if suffix in (".dat", ".mat", ".atr"):
        return f"there is no header {file.stem}.hea"
    return _ADVICE.get(suffix, "not a WFDB record, a DICOM waveform or an EDF file")


def _is_table(file: Path) -> bool:
    return file.suffix.lower() in label_table.SUFFIXES and file.name[0] != "."


def _join_tables(
    files: list[Path], root: Path, settings: RecordSettings, entries: list[Entry], unusable: dict[Path, str]
) -> set[Path]:
    """Give each entry its rows, and return the tables that had any."""
    tables = [file for file in files if _is_table(file)]
    records = {entry.path.with_suffix("") for entry in entries}
    tables = [table for table in tables if table.with_suffix("") not in records]  # a record's samples as text
    if settings.labels:
        given = Path(settings.labels).expanduser()
        tables = [root / given if (root / given).exists() else given.absolute()]
    names, used = Names([entry.name for entry in entries] if tables else []), set()
    for table in tables:
        folder = table.parent.relative_to(root).as_posix() if table.is_relative_to(root) else ""
        for row, fits in read_table(table, names, folder):
            used.add(table)
            place = f"{table.name}, line {row.line},"
            for order, found in enumerate(filter(None, fits)):
                for entry in (entries[index] for index in found):
                    entry.rows.append(row)
                    if len(found) > 1:
                        unusable[entry.path] = f"{place} fits {len(found)} records: name it with its folder"
                    elif order:
                        unusable[entry.path] = f"{place} gives it as a copy of another record"
    if settings.labels and not used:
        raise FedwardenError(f"no row of {tables[0]} names a record in {root}")
    return used


def _name_patients(entries: list[Entry], settings: RecordSettings, unusable: dict[Path, str]) -> None:
    namesakes = Counter(Path(entry.name).name.casefold() for entry in entries)
    listed: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        listed[entry.stated] |= {plain_id(row.patient) for row in entry.rows} - {""}
    for entry in entries:
        own, name = {plain_id(row.patient) for row in entry.rows} - {""}, Path(entry.name).name.casefold()
        if len(own) > 1:
            unusable[entry.path] = f"{entry.rows[-1].table.name} gives it to more than one patient"
        # A table may list only some of the records that share an id in their files.
        if not own and entry.stated and len(listed[entry.stated]) == 1:
            own = listed[entry.stated]
        patient = min(own, default="") or entry.stated or by_convention(entry.name)
        if settings.patient:
            if not (found := re.search(settings.patient, entry.name)):
                unusable[entry.path] = f"the pattern {settings.patient!r} finds no patient in its path"
                continue
            patient = plain_id(found[found.lastindex or 0]) or found[0]
        entry.patient = patient_number(patient or name + (_fingerprint(entry) if namesakes[name] > 1 else ""))


def _fingerprint(entry: Entry) -> str:
    """Tells records of one name apart, and keeps copies together."""
    try:
        with (entry.parts or [entry.path])[0].open("rb") as file:
            return hashlib.sha256(file.read(2**16)).hexdigest()
    except OSError:  # reading the signal reports it
        return ""
