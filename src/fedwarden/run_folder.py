"""A run's folder: rounds.jsonl with one record a line, summary.json and the reward tables."""

import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError

from fedwarden.errors import FedwardenError
from fedwarden.files import FileInUse, make_private_folder, private_mode, write_private
from fedwarden.records import RECORD_FORMAT, RoundRecord, RunSummary
from fedwarden.reward_tables import ledger_table, rewards_table
from fedwarden.strict import explain

ROUNDS, SUMMARY, REWARDS, LEDGER = "rounds.jsonl", "summary.json", "rewards.csv", "ledger.csv"
MODEL, REPORT, SEAL = "model.pt", "report.html", "seal.json"

_Stored = TypeVar("_Stored", RoundRecord, RunSummary)


class RunFolder:
    """One process writes; any number may read meanwhile.

    A round counts once its line is complete, so a write that is under way or was cut short is ignored.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.rounds_file = self.path / ROUNDS
        self.summary_file = self.path / SUMMARY

    def holds_run(self) -> bool:
        with explained("read", self.path):
            return self.rounds_file.exists() or self.summary_file.exists()

    def append(self, record: RoundRecord) -> None:
        """Add a round. It is on disk when this returns."""
        self.append_line(record.model_dump_json().encode() + b"\n")

    def append_line(self, line: bytes) -> None:
        make_private_folder(self.path)
        mode = private_mode(self.path)
        with (
            explained("write", self.rounds_file),
            open(self.rounds_file, "a+b", opener=lambda name, flags: os.open(name, flags, mode)) as file,
        ):
            _drop_torn_line(file)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())

    def rounds(self) -> list[RoundRecord]:
        self.require_run()
        return list(self.records())

    def records(self) -> Iterator[RoundRecord]:
        return (record for record, _ in self.stream())

    def stream(self, offset: int = 0, end: int | None = None) -> Iterator[tuple[RoundRecord, bytes]]:
        """Each round between these bytes, with the line that holds it."""
        after = f" after byte {offset}" if offset else ""
        for number, line in enumerate(self.lines(offset), start=1):
            offset += len(line)
            if end is not None and offset > end:
                return
            yield _parse(RoundRecord, line, f"{self.rounds_file}, line {number}{after},"), line

    def lines(self, offset: int = 0) -> Iterator[bytes]:
        with explained("read", self.rounds_file):
            if self.rounds_file.exists():
                with self.rounds_file.open("rb") as file:
                    file.seek(offset)
                    yield from takewhile(lambda line: line.endswith(b"\n"), file)

    def has_line(self, line: bytes, *, ending_at: int) -> bool:
        """Whether a line from `stream` is still in its place, so that reading can go on after it."""
        with explained("read", self.rounds_file):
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
            with explained("write", self.rounds_file):
                os.truncate(self.rounds_file, kept)

    def write_summary(self, summary: RunSummary) -> None:
        """Write summary.json, and the reward tables that follow from it."""
        for problem in self.write(self.files_of(summary)).values():
            raise problem

    def files_of(self, summary: RunSummary) -> dict[str, bytes]:
        ledger = {LEDGER: ledger_table(summary, self.records())} if summary.finished else {}
        stored = summary.model_dump_json(indent=2).encode() + b"\n"
        return ledger | {REWARDS: rewards_table(summary), SUMMARY: stored}

    def write(self, files: Mapping[str, bytes]) -> dict[str, FileInUse]:
        """Write all that can be, and give those that another program holds open."""
        make_private_folder(self.path)
        in_use = {}
        for name, content in files.items():
            try:
                write_private(self.path / name, content)
            except FileInUse as problem:
                in_use[name] = problem
        return in_use

    def summary(self) -> RunSummary:
        """The stored summary, or an empty, unfinished one where the run has written only rounds."""
        self.require_run()
        if not self.summary_file.exists():
            return RunSummary()
        with explained("read", self.summary_file):
            return _parse(RunSummary, self.summary_file.read_bytes(), str(self.summary_file))

    def require_run(self) -> None:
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
def explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FedwardenError(f"cannot {verb} {path}: {error.strerror}") from error


def _drop_torn_line(file: BinaryIO) -> None:
    if file.seek(0, os.SEEK_END):
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stored:
            whole = stored.rfind(b"\n") + 1
        file.truncate(whole)
