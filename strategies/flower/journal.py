"""Where verdicts go: Flower's log and metrics, and a run's folder if the user names one."""

import atexit
import hashlib
import math
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from logging import ERROR, INFO, WARNING, getLogger
from numbers import Real
from pathlib import Path
from typing import Any, Final

from fedwarden.errors import FedwardenError
from fedwarden.records import ClientSummary, RoundRecord, RunSummary, Verdict
from fedwarden.report.wording import visible
from fedwarden.run_folder import RunFolder

_STATUSES: Final = ("used", "held", "excluded", "refused", "absent")
_REPORT_PATIENCE = 20  # Between rounds, redrawing the report takes at most a twentieth of the time.


def say(level: int, text: str, *, trace: bool = False) -> None:
    getLogger("flwr").log(level, "Warden: %s", visible(text), exc_info=trace)


def log_round(record: RoundRecord, earlier_notes: Sequence[str]) -> None:
    counts = Counter(client.status for client in record.clients)
    say(
        INFO,
        ", ".join(f"{counts[status]} {status}" for status in _STATUSES if counts[status]) or "none asked",
    )
    names = {client.node_id: client.name for client in record.clients}
    for client in record.clients:
        if client.status == "held" or (client.reason and client.status != "excluded"):
            say(WARNING, f"{client.name} {client.status}: {client.reason or 'suspect in this round'}")
    for event in record.events:
        who = "" if event.node_id is None else names.get(event.node_id, f"node {event.node_id}") + " "
        say(WARNING, f"{who}{event.kind}: {event.text}")
    for note in record.notes:
        if note not in earlier_notes:
            say(WARNING, note)


def as_metrics(record: RoundRecord, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Single numbers only, which both of Flower's APIs and every metrics logger take."""
    counts = Counter(client.status for client in record.clients)
    excluded = {f"warden/excluded/{v.node_id}": v.excluded_since or 0 for v in verdicts if v.excluded}
    return {
        **{f"warden/{status}": counts[status] for status in _STATUSES},
        "warden/excluded": len(excluded),
        "warden/overstated": sum(verdict.overstated for verdict in verdicts),
        **excluded,
    }


def numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {key: float(v) for key, v in metrics.items() if isinstance(v, Real) and math.isfinite(v)}


def fingerprint(record: RoundRecord) -> str:
    """Tells a folder that holds this very round from that of another run."""
    return hashlib.sha256(record.model_dump_json(include={"round", "clients"}).encode()).hexdigest()


class Journal:
    """Keeps a run's folder up to date. Once training is under way, a failed write does not end it."""

    def __init__(self, path: Path | str) -> None:
        self._folder = RunFolder(Path(path).expanduser().absolute())
        self._opened = False
        self._last_line: tuple[int, int] | None = None  # Its round, and where it starts.
        self._summary = RunSummary()
        self._report_due = 0.0

    def open(self, through: int, known_by: str | None) -> None:
        """Take an unused folder, or go on in the one that holds this run's rounds up to `through`."""
        if self._opened:
            return
        folder = self._folder
        if folder.holds_run():
            rounds = {record.round: fingerprint(record) for record in folder.rounds()}
            same_run = known_by is not None and rounds.get(through) == known_by
            if not same_run or (max(rounds) > through and folder.summary().finished):
                raise FedwardenError(f"{folder.path} already holds a run: give `out` another folder")
            folder.keep_rounds(through)
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FedwardenError(f"cannot make the folder {folder.path}: {error.strerror}") from error
        self._opened = True

    def reopen(self) -> None:
        """Check the folder again before the next round, because another state was loaded."""
        self._opened, self._last_line = False, None

    def write(self, record: RoundRecord, verdicts: Sequence[Verdict]) -> None:
        """Add a round, or replace the last one now that its evaluation is known."""
        self._summary = RunSummary(
            rounds=record.round,
            test_error=record.metrics.get("test_error"),
            clients=[ClientSummary(**verdict.model_dump()) for verdict in verdicts],
        )
        with _survived():
            lines = self._folder.rounds_file
            if self._last_line and self._last_line[0] == record.round:
                os.truncate(lines, self._last_line[1])
            self._last_line = record.round, lines.stat().st_size if lines.exists() else 0
            self._folder.append(record)
            self._folder.write_summary(self._summary)

    def refresh_report(self) -> None:
        """For loops that never say when they end: redraw now if that is cheap, else as the process exits."""
        atexit.unregister(self._draw)
        if time.monotonic() < self._report_due:
            atexit.register(self._draw)
        else:
            self._draw()

    def close(self, finished: bool) -> None:
        atexit.unregister(self._draw)
        if self._last_line:
            with _survived():
                self._folder.write_summary(self._summary.model_copy(update={"finished": finished}))
            if report := self._draw():
                say(INFO, f"the report is {report}")

    def _draw(self) -> Path | None:
        from fedwarden.report.page import write_report  # Only those who want a report pay for its imports.

        if not self._folder.path.exists():  # A temporary folder is gone by the time the process exits.
            return None
        started = time.monotonic()
        with _survived():
            report = write_report(self._folder.path)
            self._report_due = started + _REPORT_PATIENCE * (time.monotonic() - started)
            return report
        return None


@contextmanager
def _survived() -> Iterator[None]:
    try:
        yield
    except (FedwardenError, OSError) as error:
        say(ERROR, f"the run's folder is not up to date: {error}")
