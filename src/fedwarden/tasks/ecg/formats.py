"""WFDB, DICOM and EDF files behind two questions: whose is this record, and what are its channels?"""

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import edfio
import numpy as np
import pydicom
import wfdb

from fedwarden.tasks.ecg.wfdb_files import UnusableRecord, readable, reading

Format = Literal["wfdb", "dicom", "edf"]

RESTING_SECONDS = 120
"""The most that is read of a resting ECG."""

_SUFFIXES: dict[str, Format] = {".hea": "wfdb", ".dcm": "dicom", ".dicom": "dicom", ".edf": "edf"}
_NEVER_DICOM = {".dat", ".mat", ".atr", ".csv", ".txt", ".xml"}
_PATIENT_COMMENT = re.compile(r"<?patient(?:[ _-]?id)?>?\s*(?:[:=]\s*(.+)|\s(\S*\d\S*))", re.I)
# SCP-ECG and MDC number the leads alike, and a DICOM file's own wording may be in any language.
_LEAD_CODES = {1: "I", 2: "II", 61: "III", 62: "aVR", 63: "aVL", 64: "aVF"} | {
    n + 2: f"V{n}" for n in range(1, 7)
}


@dataclass(frozen=True)
class Channel:
    name: str | None
    rate: float
    units: str
    seconds: float
    samples: Callable[[int, int], np.ndarray]
    """Reads from one sample up to another."""

    def strips(self, first: int, count: int, seconds: float) -> np.ndarray:
        """`count` stretches of `seconds` in rows, from stretch number `first` on."""
        length = int(self.rate * seconds + 1e-6)
        starts = [int(number * (self.rate * seconds)) for number in range(first, first + count)]
        with reading(f"channel {self.name} is cut short or damaged"):
            values = self.samples(starts[0], starts[-1] + length)
            return np.array([values[start - starts[0] :][:length] for start in starts]).reshape(count, length)


def format_of(file: Path) -> Format | None:
    suffix = file.suffix.lower()
    if file.name.startswith(".") or file.name == "DICOMDIR" or suffix in _NEVER_DICOM or not file.is_file():
        return None
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    try:
        return "dicom" if pydicom.misc.is_dicom(file) else None  # An archive's files have no suffix.
    except OSError:
        return None


def stated_patient(file: Path, form: Format, comments: list[str]) -> str:
    """The id, or else the name, that the file gives. It must stay in this process."""
    if form == "wfdb":
        return next(
            (found[1] or found[2] for line in comments if (found := _PATIENT_COMMENT.fullmatch(line))), ""
        )
    with reading(f"it cannot be read as {form.upper()}"), warnings.catch_warnings(action="ignore"):
        if form == "dicom":
            tags = pydicom.dcmread(file, specific_tags=["PatientID", "PatientName"])
            return str(tags.get("PatientID") or tags.get("PatientName") or "")
        edf = _open_edf(file)
        fields = edf.local_patient_identification.split()
        if not edf.reserved.startswith("EDF+") and fields[:1] != ["X"]:
            return " ".join(fields)
        return next((field for field in fields[:1] + fields[3:4] if field != "X"), "")


def read_channels(file: Path, form: Format) -> list[Channel]:
    """Of a WFDB record only the start, since `record.py` reads the long ones."""
    read = {"wfdb": _wfdb, "dicom": _dicom, "edf": _edf}[form]
    with reading(f"it cannot be read as {form.upper()}"), warnings.catch_warnings(action="ignore"):
        return list(read(file))


def _in_memory(name: str | None, rate: float, units: str, seconds: float, values: np.ndarray) -> Channel:
    return Channel(name, rate, units, seconds, lambda start, stop: values[start:stop])


def _wfdb(file: Path) -> Iterator[Channel]:
    with readable(file) as path:
        header = wfdb.read_header(path)
        if not isinstance(header, wfdb.SingleSegmentHeader):
            raise UnusableRecord("it has several segments, which a resting ECG has not")
        frames = header.n_frames and min(header.n_frames, int((RESTING_SECONDS + 1) * header.fs))
        with reading("its signal file is missing, cut short or damaged"):
            read = wfdb.read_record(path, layout="expanded", stop=frames).signals.values
    for signal, values in zip(header.signals, read, strict=True):
        if signal.checksum and frames == header.n_frames and not signal.skew and np.isfinite(values).all():
            stored = np.rint(values * (signal.adc_gain or 200) + signal.baseline).sum()
            if (stored - signal.checksum) % 2**16:
                raise UnusableRecord(
                    f"{signal.file_name} is corrupt: it does not match its header's checksum"
                )
        rate = header.fs * signal.samples_per_frame
        seconds = header.n_frames / header.fs if header.n_frames else len(values) / rate
        yield _in_memory(signal.name, rate, signal.units, seconds, values)


def _dicom(file: Path) -> Iterator[Channel]:
    """The longest group comes first: a file may also hold median beats, or a single rhythm lead."""
    data = pydicom.dcmread(file)
    groups = list(enumerate(data.get("WaveformSequence", [])))
    if not groups:
        raise UnusableRecord(
            "a DICOM file without a waveform: export the ECG's samples, not a picture or a PDF"
        )
    for index, group in sorted(groups, key=lambda g: -g[1].NumberOfWaveformSamples / g[1].SamplingFrequency):
        rate, samples = float(group.SamplingFrequency), data.waveform_array(index)
        for channel, values in zip(group.ChannelDefinitionSequence, samples.T, strict=True):
            units = channel.get("ChannelSensitivityUnitsSequence")
            unit = str(units[0].CodeValue) if units and "ChannelSensitivity" in channel else "no unit"
            yield _in_memory(_dicom_lead(channel), rate, unit, len(values) / rate, values)


def _dicom_lead(channel: Any) -> str:
    source = channel.ChannelSourceSequence[0]
    coded = re.fullmatch(r"(?:5\.6\.3-9-|2:)(\d+)", str(source.get("CodeValue")))
    named = channel.get("ChannelLabel") or source.get("CodeMeaning") or "unknown"
    return _LEAD_CODES.get(int(coded[1]) if coded else 0, str(named))


def _edf(file: Path) -> Iterator[Channel]:
    edf = _open_edf(file)
    if edf.reserved.startswith("EDF+D") and not edf.is_continuous:
        raise UnusableRecord("an EDF+ file with interruptions")

    def samples(signal: edfio.EdfSignal, start: int, stop: int) -> np.ndarray:
        rate = signal.sampling_frequency
        return signal.get_data_slice(start / rate, min(stop / rate, edf.duration))

    for signal in edf.signals:
        rate, units = signal.sampling_frequency, signal.physical_dimension
        yield Channel(signal.label, rate, units, edf.duration, partial(samples, signal))


def _open_edf(file: Path) -> edfio.Edf:
    return edfio.read_edf(file, header_encoding="latin-1")
