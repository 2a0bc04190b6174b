"""A run's folder: rounds.jsonl with one record a line, summary.json and rewards.csv."""

import csv
import io
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError

from fedwarden.errors import FedwardenError
from fedwarden.files import replacing
from fedwarden.records import RECORD_FORMAT, RoundRecord, RunSummary
from fedwarden.strict import explain

_Stored = TypeVar("_Stored", RoundRecord, RunSummary)

_REWARD_FIGURES = (
    "reported_size",
    "estimated_size",
    "overstated",
    "excluded",
    "reported_share",
    "audited_share",
)
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER_OR_DATE = re.compile(r"\s*\.?\d[\d\s.,:/%eE+-]*")
_EXACT_INTEGER = re.compile(r"0|[1-9]\d{0,10}")


class RunFolder:
    """One process writes; any number may read meanwhile.

    A round counts once its line is complete, so a write that is under way or was cut short is ignored.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.rounds_file = self.path / "rounds.jsonl"
        self.summary_file = self.path / "summary.json"
        self.rewards_file = self.path / "rewards.csv"

    def holds_run(self) -> bool:
        with _explained("read", self.path):
            return self.rounds_file.exists() or self.summary_file.exists()

    def append(self, record: RoundRecord) -> None:
        """Add a round. It is on disk when this returns."""
        with _explained("write", self.rounds_file):
            self.path.mkdir(parents=True, exist_ok=True)
            with self.rounds_file.open("a+b") as file:
                _drop_torn_line(file)
                file.write(record.model_dump_json().encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())

    def rounds(self) -> list[RoundRecord]:
        self._require_run()
        return [record for record, _ in self.stream()]

    def stream(self, offset: int = 0) -> Iterator[tuple[RoundRecord, bytes]]:
        """Each round from byte `offset` on, with the line that holds it."""
        with _explained("read", self.rounds_file):
            if not self.rounds_file.exists():
                return
            with self.rounds_file.open("rb") as file:
                file.seek(offset)
                for number, line in enumerate(file, start=1):
                    if not line.endswith(b"\n"):
                        return
                    after = f" after byte {offset}" if offset else ""
                    yield _parse(RoundRecord, line, f"{self.rounds_file}, line {number}{after},"), line

    def has_line(self, line: bytes, *, ending_at: int) -> bool:
        """Whether a line from `stream` is still in its place, so that reading can go on after it."""
        with _explained("read", self.rounds_file):
            if not self.rounds_file.exists():
                return False
            with self.rounds_file.open("rb") as file:
                file.seek(ending_at - len(line))
                return file.read(len(line)) == line

    def keep_rounds(self, through: int) -> None:
        """Drop the rounds after `through` and any torn line, so that a run can resume there."""
        kept = 0
        for record, line in self.stream():
            if record.round > through:
                break
            kept += len(line)
        if self.rounds_file.exists():
            with _explained("write", self.rounds_file):
                os.truncate(self.rounds_file, kept)

    def write_summary(self, summary: RunSummary) -> None:
        """Write summary.json, and the clients' reward shares to rewards.csv."""
        with _explained("write", self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        with replacing(self.rewards_file) as file:
            # Excel reads a file without the byte order mark in the local code page.
            file.write(_rewards(summary).encode("utf-8-sig"))
        with replacing(self.summary_file) as file:
            file.write(summary.model_dump_json(indent=2).encode() + b"\n")

    def summary(self) -> RunSummary:
        """The stored summary, or an empty, unfinished one where the run has written only rounds."""
        self._require_run()
        if not self.summary_file.exists():
            return RunSummary()
        with _explained("read", self.summary_file):
            return _parse(RunSummary, self.summary_file.read_bytes(), str(self.summary_file))

    def _require_run(self) -> None:
        if self.holds_run():
            return
        if self.path.is_dir():
            cause = f"it holds neither {self.rounds_file.name} nor {self.summary_file.name}"
        else:
            cause = "it is a file" if self.path.exists() else "it does not exist"
        raise FedwardenError(f"{self.path} is not a run's folder: {cause}")


class _Versioned(BaseModel):
    format: int


def _parse(model: type[_Stored], stored: bytes, source: str) -> _Stored:
    try:
        record = model.model_validate_json(stored)
    except ValidationError as error:
        # A later format need not fit this release's fields, and is no damage.
        with suppress(ValidationError):
            _require_format(_Versioned.model_validate_json(stored).format, source)
        raise FedwardenError(f"{source} is damaged: {explain(error):.300}") from None
    _require_format(record.format, source)
    return record


def _require_format(version: int, source: str) -> None:
    if version != RECORD_FORMAT:
        raise FedwardenError(f"{source} has format {version}; this release reads format {RECORD_FORMAT}")


@contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FedwardenError(f"cannot {verb} {path}: {error.strerror}") from error


def _drop_torn_line(file: BinaryIO) -> None:
    if file.seek(0, os.SEEK_END):
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stored:
            whole = stored.rfind(b"\n") + 1
        file.truncate(whole)


def _rewards(summary: RunSummary) -> str:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["node_id", "name", *_REWARD_FIGURES])
    for client in summary.clients:
        figures = [getattr(client, column) for column in _REWARD_FIGURES]
        writer.writerow([_as_text(str(client.node_id)), _as_text(client.name), *figures])
    return table.getvalue()


def _as_text(cell: str) -> str:
    """Lead with an apostrophe where a spreadsheet would run the cell, round it or make a date of it."""
    altered = _NUMBER_OR_DATE.fullmatch(cell) and not _EXACT_INTEGER.fullmatch(cell)
    return f"'{cell}" if altered or _FORMULA.match(cell) else cell
