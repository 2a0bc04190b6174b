"""One WFDB record: its header, its annotations, and one lead of it as strips."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import wfdb

from fedwarden.tasks.ecg.labels import STRIP_SECONDS, Marks
from fedwarden.tasks.ecg.leads import check_rate, choose_lead, millivolts_per_unit
from fedwarden.tasks.ecg.wfdb_files import Header, UnusableRecord, beside, read_header, readable, reading

_BLOCK_SAMPLES = 2**20
_LONGEST_DAYS = 31
_DRIFT_HZ = 0.5
_LIMIT_MV = 10


@dataclass(frozen=True)
class Segment:
    """A stretch of the chosen lead that lies in one signal file."""

    header: Path
    start: int
    frames: int
    channel: int
    signal: wfdb.SignalHeader


@dataclass(frozen=True)
class Record:
    header: Path
    lead: str
    frame_rate: float
    frames: int
    segments: tuple[Segment, ...]

    @property
    def samples_per_frame(self) -> int:
        return self.segments[0].signal.samples_per_frame

    @property
    def rate(self) -> float:
        return self.frame_rate * self.samples_per_frame

    @property
    def seconds(self) -> float:
        return self.frames / self.frame_rate


def open_record(path: Path, channel: str | None = None) -> Record:
    """Choose a record's lead, and check that its files are there and whole."""
    with reading("its header cannot be read"):
        header = read_header(path)
        parts = list(_parts(path, header))
    names = [signal.name for _, _, part in parts for signal in part.signals]
    chosen = choose_lead(names, channel)
    segments = []
    for place, start, part in parts:
        channels = [signal.name for signal in part.signals]
        if names[chosen] in channels:
            # Channels may share one name.
            index = chosen if len(parts) == 1 else channels.index(names[chosen])
            segments.append(_segment(place, start, part, index))
    frames = header.n_frames or segments[-1].start + segments[-1].frames
    return _checked(Record(path, names[chosen] or "unnamed", header.fs, frames, tuple(segments)))


def _parts(path: Path, header: Header) -> Iterator[tuple[Path, int, wfdb.SingleSegmentHeader]]:
    if isinstance(header, wfdb.SingleSegmentHeader):
        yield path, 0, header
        return
    start = 0
    for segment in header.segments:
        if segment.name != "~" and segment.n_frames:  # neither a gap nor the layout
            place = beside(path, f"{segment.name}.hea")
            part = read_header(place)
            plain = isinstance(part, wfdb.SingleSegmentHeader)
            if not plain or part.fs != header.fs or part.n_frames not in (None, segment.n_frames):
                raise UnusableRecord(f"{place.name} is not the segment that {path.name} describes")
            yield place, start, part
        start += segment.n_frames


def _segment(path: Path, start: int, header: wfdb.SingleSegmentHeader, channel: int) -> Segment:
    # wfdb.check_record is no use here: it also refuses records that are linked or renamed.
    signal = header.signals[channel]
    if not beside(path, signal.file_name).is_file():
        raise UnusableRecord(f"{signal.file_name} is missing")
    with reading(f"{signal.file_name} is cut short or damaged"):
        # A header may leave out the length, which is then that of the signal file.
        if not (frames := header.n_frames):
            with readable(path) as mended:
                frames = wfdb.read_record(mended, layout="uniform", channels=[channel]).metadata.n_frames
        segment = Segment(path, start, frames, channel, signal)
        _read(segment, frames - 1, frames)
    return segment


def _checked(record: Record) -> Record:
    for signal in (segment.signal for segment in record.segments):
        millivolts_per_unit(record.lead, signal.units)
        if signal.samples_per_frame != record.samples_per_frame:
            raise UnusableRecord(f"lead {record.lead} changes its sampling rate between segments")
    check_rate(record.rate)
    if record.seconds < STRIP_SECONDS:
        raise UnusableRecord(f"{record.seconds:g} s long, shorter than one strip")
    if record.seconds > _LONGEST_DAYS * 86_400:
        raise UnusableRecord(f"longer than {_LONGEST_DAYS} days")
    return record


def read_marks(record: Record, annotations: Path) -> Marks:
    with reading(f"{annotations.name} cannot be read"):
        # wfdb reads a cut file without complaint, and its last rhythm would then run to the record's end.
        if not annotations.read_bytes().endswith(b"\0\0"):
            raise UnusableRecord(f"{annotations.name} is cut short or is no annotation file")
        found = wfdb.read_annotations(annotations)
    seconds = found.sample / (found.fs or record.frame_rate)
    if (
        len(seconds)
        and not -STRIP_SECONDS <= seconds.min() <= seconds.max() <= record.seconds + STRIP_SECONDS
    ):
        raise UnusableRecord(f"{annotations.name} has labels outside the signal")
    order = np.argsort(seconds, kind="stable")
    notes = [(note or "").partition("\0")[0].strip().upper()[:16] for note in found.aux_note]
    return Marks(seconds[order], np.array(found.symbol, str)[order], np.array(notes, str)[order])


def count_strips(record: Record) -> int:
    return int(record.seconds // STRIP_SECONDS)


def read_strips(record: Record, rate: int) -> Iterator[np.ndarray]:
    """Blocks of consecutive strips, in mV at `rate` Hz. A strip with a gap or a flat line is all NaN."""
    with reading("its signal cannot be read"):
        for segment in record.segments:
            _verify_checksum(segment)
        length = int(record.rate * STRIP_SECONDS)
        starts = (np.arange(count_strips(record)) * (record.rate * STRIP_SECONDS)).astype(np.int64)
        per_frame = record.samples_per_frame
        for block in np.array_split(starts, -(-len(starts) * length // _BLOCK_SAMPLES)):
            first, stop = int(block[0]) // per_frame, -(-(int(block[-1]) + length) // per_frame)
            windows = np.lib.stride_tricks.sliding_window_view(_millivolts(record, first, stop), length)
            yield resample(windows[block - first * per_frame], rate)


def _read(segment: Segment, start: int, stop: int, **options: str) -> np.ndarray:
    stop = min(stop, segment.frames)
    with readable(segment.header) as path:
        data = wfdb.read_record(
            path, layout="expanded", start=start, stop=stop, channels=[segment.channel], **options
        )
    return data.signals.values[0]


def _verify_checksum(segment: Segment) -> None:
    if not segment.signal.checksum:  # writers that compute none put 0
        return
    blocks = (
        _read(segment, start, start + _BLOCK_SAMPLES, kind="digital", signal_alignment="raw")
        for start in range(0, segment.frames, _BLOCK_SAMPLES)
    )
    if (sum(int(np.ma.getdata(block).sum()) for block in blocks) - segment.signal.checksum) % 2**16:
        raise UnusableRecord(
            f"{segment.signal.file_name} is corrupt: it does not match its header's checksum"
        )


def _millivolts(record: Record, first: int, stop: int) -> np.ndarray:
    samples = np.full((stop - first) * record.samples_per_frame, np.nan, np.float32)
    for segment in record.segments:
        if segment.start < stop and first < segment.start + segment.frames:
            values = _read(segment, max(first - segment.start, 0), stop - segment.start)
            offset = max(segment.start - first, 0) * record.samples_per_frame
            samples[offset : offset + len(values)] = values * millivolts_per_unit(
                record.lead, segment.signal.units
            )
    return samples


def resample(strips: np.ndarray, rate: int, seconds: float = STRIP_SECONDS) -> np.ndarray:
    """Change the rate and remove baseline drift, each strip alone, so that no gap reaches its neighbours."""
    strips[np.ptp(strips, axis=1) == 0] = np.nan
    # With its ends made to meet, a strip does not ring in the transform.
    strips -= (strips[:, -1:] - strips[:, :1]) * np.linspace(0, 1, strips.shape[1], dtype=np.float32)
    spectrum = np.fft.rfft(strips, norm="forward")
    spectrum[:, : int(_DRIFT_HZ * seconds)] = 0
    return (
        np.fft.irfft(spectrum, round(rate * seconds), norm="forward")
        .clip(-_LIMIT_MV, _LIMIT_MV)
        .astype(np.float16)
    )
