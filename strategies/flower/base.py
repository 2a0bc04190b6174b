"""All of Warden that is the same in both of Flower's APIs."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from logging import WARNING
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord

from fedwarden import journal
from fedwarden.errors import FedwardenError
from fedwarden.records import RoundRecord, Verdict
from fedwarden.state_file import State, load_state, save_state
from fedwarden.strategies.detectors.evidence import Detector
from fedwarden.strategies.flower import inner_state, privacy, steps
from fedwarden.strategies.flower.aggregation import Aggregate
from fedwarden.strategies.flower.clients import Clients, one_each
from fedwarden.strategies.flower.exchanges import Exchange, readable
from fedwarden.strategies.flower.replies import Metrics, Reply, to_record
from fedwarden.strategies.referee import Referee
from fedwarden.strategies.updates import Arrays
from fedwarden.warden_settings import WardenSettings

STATE_FORMAT = 1


class BaseWarden:
    """Verdicts, state and the record of a run. See `Warden` for the parameters."""

    _in_start = _played = _trained = _resumed = _private = _inside_wrapper = False
    _groups = True
    _offset = 0  # Flower's loops count from 1 each time; the run's own rounds go on.
    _training: Exchange | None = None
    _evaluating: Exchange | None = None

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
        identities: Mapping[Any, str] | None = None,
    ) -> None:
        if isinstance(inner, type) or not hasattr(inner, "configure_evaluate"):
            raise FedwardenError(f"Warden wraps a Flower strategy, as in Warden(FedAvg()), not {inner!r:.80}")
        if any(kind.__name__.startswith("FedXgb") for kind in type(inner).__mro__):
            raise FedwardenError("Warden judges weights, not XGBoost's trees: use the strategy alone")
        if not isinstance(settings, WardenSettings):
            settings = WardenSettings.checked(settings or {}, "Warden's settings")
        on_arrays = (lambda arrays: accuracy(to_record(arrays))) if accuracy else None
        self._options: dict[str, Any] = {"seed": seed, "detectors": detectors, "accuracy": on_arrays}
        self._clients = Clients(Referee(settings, **self._options), identities)
        self._on_round, self._said = on_round, set[str]()
        self._journal = None if out is None else journal.Journal(out, self._clients)
        self._notes: list[str] = []  # For the next round's record.
        self._model: Arrays = {}
        self._saved: State = {}  # What a loaded state knows of its last round, until another is played.
        self.last_round = RoundRecord(round=0)
        self.inner = self._methods = inner
        if privacy.wrappers_inside(inner):
            self._only_observe()

    def __getattr__(self, name: str) -> Any:
        """Code that reads the wrapped strategy's own attributes goes on working."""
        if name == "inner" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        theirs = name[0] != "_" and name not in vars(self) and not hasattr(type(self), name)
        if theirs and hasattr(inner := vars(self).get("inner"), name):
            return setattr(inner, name, value)
        super().__setattr__(name, value)

    @property
    def referee(self) -> Referee:
        return self._clients.referee

    def verdicts(self) -> list[Verdict]:
        """Where each client that was seen stands, and why."""
        return self._clients.verdicts()

    def exclude(self, node_id: int | str, reason: str) -> None:
        """Keep a client, given by node id, cid or identity, out of the model until `readmit`."""
        self.referee.exclude(self._clients.id_of(node_id), reason)

    def readmit(self, node_id: int | str, reason: str) -> None:
        """Let a client back in. It is judged afresh."""
        self.referee.readmit(self._clients.id_of(node_id), reason)

    def state_dict(self) -> State:
        """All that Warden and the wrapped strategy remember. The model is the caller's to keep."""
        self._name_unsaved()
        return {
            "format": STATE_FORMAT,
            "round": self.last_round.round,
            "fingerprint": self._fingerprint(),
            "model": self._saved.get("model") if self._saved else _checksum(self._model),
            "referee": self.referee.state_dict(),
            "inner": inner_state.capture(self.inner),
            "privacy": privacy.spent(self.inner),
        }

    def load_state_dict(self, state: State) -> None:
        """Go on from a `state_dict`. The next round follows its last, whatever number the loop gives it."""
        if state.get("format") != STATE_FORMAT or "referee" not in state:
            raise FedwardenError(f"this is not a state of Warden in format {STATE_FORMAT}")
        inner_state.check_fit(self.inner, state["inner"])
        self.referee.load_state_dict(state["referee"])
        inner_state.restore(self.inner, state["inner"])
        privacy.catch_up(self.inner, state["privacy"])
        self._clients.recount()
        self.last_round, self._offset, self._training = RoundRecord(round=state["round"]), 0, None
        self._saved = {key: state.get(key) for key in ("fingerprint", "model")}
        self._played = self._trained = self._resumed = state["fingerprint"] is not None
        self._name_unsaved()
        if self._journal:
            self._journal.reopen()

    def save(self, path: Path | str) -> None:
        """Write `state_dict` to a file, in one atomic step and without pickle."""
        try:
            save_state(Path(path), self.state_dict())
        except TypeError as error:
            raise FedwardenError(f"cannot save {path}: {error}; use numbers, text and arrays") from error

    def load(self, path: Path | str) -> None:
        """Go on from a file that `save` wrote."""
        self.load_state_dict(load_state(Path(path)))

    def finish(self) -> None:
        """Mark the run in `out` as finished and write its report. `start` does so by itself."""
        if self._journal:
            self._journal.close(finished=True)

    @property
    def _observes(self) -> bool:
        return self.referee.settings.mode == "observe"

    def _only_observe(self, inside: bool = False) -> None:
        self._private = True
        self._inside_wrapper |= inside  # Then noise is added to the model after Warden has seen it.
        settings, state = self.referee.settings, self.referee.state_dict()
        if not self._observes and "mode" in settings.model_fields_set:
            raise FedwardenError(f'Warden cannot have mode="enforce" here: {privacy.ONLY_OBSERVES}')
        self._clients.referee = Referee(settings.model_copy(update={"mode": "observe"}), **self._options)
        self.referee.load_state_dict(state)
        self._notes.append(f"Beside a privacy wrapper, {privacy.ONLY_OBSERVES}")

    def _open_round(self, server_round: int, model: Any) -> int:
        """Take note of the model that goes out. Returns the round's number in the whole run."""
        self._model = readable(model)
        if self._played and server_round + self._offset <= self.last_round.round:
            self._offset = self.last_round.round + 1 - server_round
        if self._journal and not self._journal.is_open:
            privacy.catch_up(self.inner, self._journal.open(self.last_round.round, self._fingerprint()))
        return server_round + self._offset

    def _meet(self, names: Mapping[Any, str | None]) -> None:
        """Name the nodes that are asked to train. After a resume, say what does not fit the state."""
        if self._resumed and names:
            self._resumed, last = False, self.last_round.round
            if not any(self.referee.verdict(self._clients.id_of(node)) for node in names):
                self._notes.append(
                    "None of this round's clients is known to the state that was loaded, so no earlier "
                    "verdict applies to them. If their node ids have changed, give Warden `identities`."
                )
            if not self._inside_wrapper and self._saved.get("model") not in (None, _checksum(self._model)):
                self._notes.append(f"The model is not the one of round {last}, when the state was saved.")
        self._clients.meet(names)

    def _read(self, exchange: Exchange | None, delivered: Any) -> tuple[Exchange, list[Reply]]:
        if exchange is None:
            raise FedwardenError("Warden must see who is asked, and with what: configure the round first")
        return exchange, one_each(exchange.read(delivered, self._clients.id_of))

    def _train(self, delivered: Any) -> tuple[Any, Metrics]:
        """The model to go on with, and the wrapped strategy's metrics with Warden's own."""
        exchange, replies = self._read(self._training, delivered)
        ruling, passed = steps.judge(self.referee, exchange, replies, self._groups)
        record, result = ruling.record, Aggregate()
        if self._observes:
            model, result.metrics = exchange.pass_on(self._methods, delivered)
            if self._private and len({reply.size for reply in passed}) > 1:
                result.notes.append(privacy.UNEQUAL)
        else:
            result = steps.train(exchange, self._methods, self._model, ruling, passed)
            result.raise_own_fault(replies)
            # A group whose form the strategy cannot take must not go on narrowing what is judged.
            self._groups &= len(result.used) in (0, len(passed))
            self._trained |= bool(result.used)
            if not self._trained:  # Once there is a model, a round that clients spoil must not cost the run.
                steps.stop_if_all_refused(record, replies, result)
            model = exchange.pack(self._model if result.model is None else result.model)
        self._model, self._saved = self._model if model is None else readable(model), {}
        record.notes, self._notes = self._notes + record.notes + result.notes, []
        journal.log_round(record, self.last_round.notes)
        self.last_round, self._played, own = record, True, self._clients.close_round(record)
        self._write()
        if self._on_round:
            self._on_round(record)
        return model, result.metrics | own

    def _evaluates(self, node: int | str) -> bool:
        return self._observes or not self.referee.is_excluded(self._clients.id_of(node))

    def _evaluate(self, delivered: Any) -> Metrics:
        exchange, replies = self._read(self._evaluating, delivered)
        if self._observes:
            return exchange.pass_on(self._methods, delivered)[1]
        result = steps.evaluate(self.referee, exchange, self._methods, replies)
        result.raise_own_fault(replies)
        for note in result.notes:
            journal.say(WARNING, note)
        self.last_round.notes += result.notes
        return result.metrics

    def _record_metrics(self, metrics: Mapping[str, Any] | None) -> None:
        if metrics and self.last_round.clients:
            self.last_round.metrics |= journal.numbers(metrics)
            self._write()

    def _write(self) -> None:
        if self._journal:
            self._journal.write(self.last_round, privacy.spent(self.inner))
            self._journal.refresh(report=not self._in_start)

    def _fingerprint(self) -> str | None:
        if self._saved or not self._played:
            return self._saved.get("fingerprint")
        return journal.fingerprint(self.last_round)

    def _name_unsaved(self) -> None:
        for name in set(inner_state.unsaved(self.inner)) - self._said:
            self._said.add(name)
            journal.say(WARNING, f"{name} has no state_dict and load_state_dict: its state is not saved.")


def _checksum(model: Arrays) -> int | None:
    """The same whatever the keys, their order and the width of the floats."""
    with np.errstate(over="ignore"):
        return sum(zlib.crc32(np.ascontiguousarray(one, np.float32).data) for one in model.values()) or None
