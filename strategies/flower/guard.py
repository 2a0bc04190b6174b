"""All of Warden that is the same in both of Flower's APIs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from logging import WARNING
from pathlib import Path
from typing import Any, TypeVar

from flwr.app import ArrayRecord

from fedwarden.errors import FedwardenError
from fedwarden.records import RoundRecord, Verdict
from fedwarden.state_file import State, load_state, save_state
from fedwarden.strategies.admission import Refused
from fedwarden.strategies.detectors.evidence import Detector
from fedwarden.strategies.flower import inner_state, journal
from fedwarden.strategies.flower.privacy import Privacy
from fedwarden.strategies.flower.replies import to_record
from fedwarden.strategies.flower.reported_metrics import Metrics
from fedwarden.strategies.flower.rounds import Aggregate, Rounds
from fedwarden.strategies.flower.screening import Post, Reply
from fedwarden.strategies.referee import Referee
from fedwarden.strategies.updates import Arrays
from fedwarden.warden_settings import WardenSettings

STATE_FORMAT = 1
T = TypeVar("T")


class Guard:
    """Verdicts, state and the record of a run. See `Warden` for the parameters."""

    _SAME_METRIC_KEYS: bool

    def __init__(
        self,
        inner: Any,
        settings: WardenSettings | None = None,
        *,
        seed: int | None = None,
        detectors: Sequence[Detector] = (),
        accuracy: Callable[[ArrayRecord], float] | None = None,
        on_round: Callable[[RoundRecord], None] | None = None,
        out: Path | str | None = None,
    ) -> None:
        if isinstance(inner, type) or not hasattr(inner, "configure_evaluate"):
            raise FedwardenError(f"Warden wraps a Flower strategy, as in Warden(FedAvg()), not {inner!r:.80}")
        if not isinstance(settings, WardenSettings):
            settings = WardenSettings.checked(settings or {}, "Warden's settings")
        self.inner = inner
        on_arrays = (lambda arrays: accuracy(to_record(arrays))) if accuracy else None
        self.referee = Referee(settings, seed=seed, detectors=detectors, accuracy=on_arrays)
        self.last_round = RoundRecord(round=0)
        self._privacy = Privacy(inner)
        self._rounds = Rounds(inner, self.referee, self._privacy, self._SAME_METRIC_KEYS)
        self._on_round = on_round
        self._journal = None if out is None else journal.Journal(out)
        self._in_start = False
        self._said: set[str] = set()
        self._sent: Arrays | None = None
        self._offset = 0  # Flower's loops count from 1 each time; the run's own rounds go on.
        self._fingerprint: str | None = None  # Of the last round, once there is one.

    def __getattr__(self, name: str) -> Any:
        """Code that reads the wrapped strategy's own attributes goes on working."""
        if name == "inner" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    def verdicts(self) -> list[Verdict]:
        """Where each client that was seen stands, and why."""
        handed = {
            entry.node_id: entry.weight for entry in self.last_round.clients if entry.status != "absent"
        }
        verdicts = self.referee.verdicts()
        for verdict in verdicts:
            verdict.weight = handed.get(verdict.node_id, verdict.weight)
        return verdicts

    def exclude(self, node_id: int, reason: str) -> None:
        """Keep a client out of the model until `readmit`."""
        self.referee.exclude(node_id, reason)

    def readmit(self, node_id: int, reason: str) -> None:
        """Let a client back in. It is judged afresh."""
        self.referee.readmit(node_id, reason)

    def state_dict(self) -> State:
        """All that Warden and the wrapped strategy remember. The model is the caller's to keep."""
        self._name_unsaved()
        return {
            "format": STATE_FORMAT,
            "round": self.last_round.round,
            "fingerprint": self._fingerprint,
            "referee": self.referee.state_dict(),
            "inner": inner_state.capture(self.inner),
            "privacy": self._privacy.spent(),
        }

    def load_state_dict(self, state: State) -> None:
        """Go on from a `state_dict`. The next round follows its last, whatever number the loop gives it."""
        if state.get("format") != STATE_FORMAT or "referee" not in state:
            raise FedwardenError(f"this is not a state of Warden in format {STATE_FORMAT}")
        inner_state.check_fit(self.inner, state["inner"])
        self.referee.load_state_dict(state["referee"])
        inner_state.restore(self.inner, state["inner"])
        self._privacy.load_spent(state["privacy"])
        self.last_round, self._fingerprint = RoundRecord(round=state["round"]), state["fingerprint"]
        self._offset, self._sent = 0, None
        self._name_unsaved()
        if self._journal:
            self._journal.reopen()

    def save(self, path: Path | str) -> None:
        """Write `state_dict` to a file, in one atomic step and without pickle."""
        try:
            save_state(Path(path), self.state_dict())
        except TypeError as error:
            raise FedwardenError(
                f"cannot save {path}: {error}; use numbers, text and NumPy arrays"
            ) from error

    def load(self, path: Path | str) -> None:
        """Go on from a file that `save` wrote."""
        self.load_state_dict(load_state(Path(path)))

    def finish(self) -> None:
        """Mark the run in `out` as finished and write its report. `start` does so by itself."""
        if self._journal:
            self._journal.close(finished=True)

    def _begin_loop(self) -> None:
        self._offset = self.last_round.round

    def _open_round(self, server_round: int, read_model: Callable[[], Arrays]) -> int:
        """Take note of the model that goes out. Returns the round's number in the whole run."""
        self._privacy.relax()
        self._privacy.look_around(self)
        for advice in self._privacy.advice():
            self._say_once(advice)
        try:
            self._sent = read_model()
        except Refused as why:
            raise FedwardenError(f"Warden cannot read the model that is sent out: {why}") from None
        if not any(array.size for array in self._sent.values()):
            raise FedwardenError("Warden judges replies against the model that is sent out, which is empty")
        if self._fingerprint and server_round + self._offset <= self.last_round.round:
            self._offset = self.last_round.round + 1 - server_round
        if self._journal:
            self._journal.open(self.last_round.round, self._fingerprint)
        return server_round + self._offset

    def _train(self, server_round: int, post: Post, aggregate: Aggregate) -> tuple[Arrays, Metrics]:
        """The model to go on with, and the wrapped strategy's metrics with Warden's own."""
        if self._sent is None:
            raise FedwardenError("Warden must see the model that is sent out: configure the round first")
        model, metrics, record = self._rounds.train(server_round + self._offset, self._sent, post, aggregate)
        if any(event.kind == "repaired" for event in record.events):
            self._name_unsaved()
        journal.log_round(record, self.last_round.notes)
        self.last_round, self._fingerprint = record, journal.fingerprint(record)
        self._write()
        if self._on_round:
            self._on_round(record)
        return model, metrics | journal.as_metrics(record, self.verdicts())

    def _evaluate(self, post: Post, aggregate: Callable[[Mapping[int, Reply]], T]) -> T | None:
        notes: list[str] = []
        replies = {node: reply for node, reply in post.replies.items() if not self.referee.is_excluded(node)}
        result = self._rounds.evaluate(replace(post, replies=replies), aggregate, notes)
        for note in notes:
            journal.say(WARNING, note)
        self.last_round.notes += notes
        return result

    def _record_metrics(self, metrics: Mapping[str, Any] | None) -> None:
        if metrics and self.last_round.clients:
            self.last_round.metrics |= journal.numbers(metrics)
            self._write()

    def _write(self) -> None:
        if self._journal:
            self._journal.write(self.last_round, self.verdicts())
            if not self._in_start:
                self._journal.refresh_report()

    def _name_unsaved(self) -> None:
        for name in inner_state.unsaved(self.inner):
            self._say_once(
                f"{name} has no state_dict and load_state_dict, so any state that it adds to Flower's "
                "is neither saved nor rolled back in a repair."
            )

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            journal.say(WARNING, text)
