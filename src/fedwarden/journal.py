"""Where verdicts go: Flower's log, and a run's folder if the user of Warden names one."""

import atexit
import hashlib
import math
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from logging import ERROR, INFO, WARNING, getLogger
from numbers import Real
from pathlib import Path
from typing import Any, Final, Protocol

from fedwarden.errors import FedwardenError
from fedwarden.files import make_private_folder, write_private
from fedwarden.records import ClientSummary, RoundRecord, RunSummary, Verdict
from fedwarden.report.wording import visible
from fedwarden.run_folder import RunFolder
from fedwarden.state_file import State, load_state, save_state

STATUSES: Final = ("used", "held", "excluded", "refused", "absent")
_PATIENCE = 20  # Between rounds, the summary and the report take at most a twentieth of the time.
# Saved states hold a hash of these, so a field that is added to the record must stay out of it.
_HASHED = "node_id name status reason scores suspicion reported_size estimated_size weight clipped_to"


class Standings(Protocol):
    referee: Any

    def verdicts(self) -> list[Verdict]: ...


def say(level: int, text: str, *, trace: bool = False) -> None:
    getLogger("flwr").log(level, "Warden: %s", visible(text), exc_info=trace)


def log_round(record: RoundRecord, earlier_notes: Sequence[str]) -> None:
    counts = Counter(client.status for client in record.clients)
    say(
        INFO,
        ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status]) or "none asked",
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


def numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {key: float(v) for key, v in metrics.items() if isinstance(v, Real) and math.isfinite(v)}


def fingerprint(record: RoundRecord) -> str:
    """Tells a folder that holds this very round from that of another run."""
    fields: Any = {"round": True, "clients": {"__all__": set(_HASHED.split())}}
    return hashlib.sha256(record.model_dump_json(include=fields).encode()).hexdigest()


class Journal:
    """Keeps a run's folder up to date. Once training is under way, a failed write does not end it."""

    def __init__(self, path: Path | str, standings: Standings) -> None:
        try:
            self._folder = RunFolder(Path(path).expanduser().absolute())
        except RuntimeError:
            raise FedwardenError(f"out = {path}: there is no such user's home folder") from None
        self._standings = standings
        self._budget_file = self._folder.path / "privacy.zip"
        self.is_open = False
        self._last_line: tuple[int, int] | None = None  # Its round, and where it starts.
        self._last = RoundRecord(round=0)
        self._due = 0.0

    def open(self, through: int, known_by: str | None) -> list[State]:
        """Take an unused folder, or go on in the one that holds this run's rounds up to `through`.

        Gives the privacy budgets that the folder's rounds have spent, the later ones included.
        """
        folder = self._folder
        if folder.holds_run():
            rounds = {record.round: fingerprint(record) for record in folder.rounds()}
            same_run = known_by is not None and rounds.get(through) == known_by
            if not same_run or (max(rounds) > through and folder.summary().finished):
                raise FedwardenError(f"{folder.path} already holds a run: give `out` another folder")
            if max(rounds) > through:
                kept = folder.path / f"superseded-{rounds[max(rounds)][:8]}.jsonl"
                write_private(kept, b"".join(folder.lines()))
                say(WARNING, f"the rounds after {through} are played again; the old ones are in {kept}")
            folder.keep_rounds(through)
        make_private_folder(folder.path)
        self.is_open = True
        return load_state(self._budget_file)["spent"] if self._budget_file.exists() else []

    def reopen(self) -> None:
        """Check the folder again before the next round, because another state was loaded."""
        self.is_open, self._last_line = False, None

    def write(self, record: RoundRecord, spent: list[State]) -> None:
        """Add a round, or replace the last one now that its evaluation is known."""
        self._last = record
        with _survived():
            if spent:
                save_state(self._budget_file, {"spent": spent})
            lines = self._folder.rounds_file
            if self._last_line and self._last_line[0] == record.round:
                os.truncate(lines, self._last_line[1])
            self._last_line = record.round, lines.stat().st_size if lines.exists() else 0
            self._folder.append(record)

    def refresh(self, report: bool) -> None:
        """Some loops never say when they end, so sum up now if that is cheap, else as the process exits."""
        atexit.unregister(self._sum_up)
        if (started := time.monotonic()) < self._due:
            atexit.register(self._sum_up)
        else:
            self._sum_up(report=report)
            self._due = started + _PATIENCE * (time.monotonic() - started)

    def close(self, finished: bool) -> None:
        atexit.unregister(self._sum_up)
        if self._last_line and (report := self._sum_up(finished)):
            say(INFO, f"the report is {report}")
        elif not find_spec("matplotlib"):
            say(WARNING, "report.html needs matplotlib: run `pip install matplotlib`")

    def _sum_up(self, finished: bool = False, report: bool = True) -> Path | None:
        if not self._folder.path.exists():  # A temporary folder is gone by the time the process exits.
            return None
        with _survived():
            self._folder.write_summary(
                RunSummary(
                    finished=finished,
                    rounds=self._last.round,
                    mode=self._standings.referee.settings.mode,
                    test_error=self._last.metrics.get("test_error"),
                    clients=[ClientSummary(**verdict.model_dump()) for verdict in self._standings.verdicts()],
                )
            )
            if report and find_spec("matplotlib"):
                from fedwarden.report.page import write_report  # Only those who want one pay for its imports.

                return write_report(self._folder.path)
        return None


@contextmanager
def _survived() -> Iterator[None]:
    try:
        yield
    except (FedwardenError, OSError) as error:
        say(ERROR, f"the run's folder is not up to date: {error}")
