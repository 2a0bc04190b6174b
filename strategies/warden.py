"""The Flower strategy."""

from collections.abc import Callable, Iterable, Sequence
from logging import INFO, WARNING, getLogger
from pathlib import Path
from typing import Any, cast

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedwarden.errors import FedwardenError
from fedwarden.records import RoundRecord, Verdict
from fedwarden.state_file import State
from fedwarden.strategies import admission, inner_state
from fedwarden.strategies import replies as flower
from fedwarden.strategies.admission import Refused
from fedwarden.strategies.evidence import Detector
from fedwarden.strategies.guarded_grid import GuardedGrid
from fedwarden.strategies.referee import Referee, Ruling
from fedwarden.strategies.updates import Arrays
from fedwarden.strategies.weighing import cap_sizes
from fedwarden.warden_settings import WardenSettings

_log = getLogger("flwr").log


class Warden(Strategy):
    """Wraps a Flower strategy, and keeps poisoners and overstated sizes away from it."""

    def __init__(
        self,
        inner: Strategy,
        settings: WardenSettings | None = None,
        *,
        seed: int | None = None,
        detectors: Sequence[Detector] = (),
        accuracy: Callable[[ArrayRecord], float] | None = None,
        on_round: Callable[[RoundRecord], None] | None = None,
        out: Path | None = None,
    ) -> None:
        self.inner = inner
        on_arrays = (lambda arrays: accuracy(flower.to_record(arrays))) if accuracy else None
        self.referee = Referee(settings, seed=seed, detectors=detectors, accuracy=on_arrays)
        self.last_round = RoundRecord(round=0)
        self._on_round = on_round
        self._model_key = inner_state.option(inner, "arrayrecord_key", "arrays")
        self._size_key = inner_state.option(inner, "weighted_by_key", "num-examples")
        self._sent: ArrayRecord | None = None
        self._training: list[Message] = []
        self._evaluating: list[Message] = []

    def verdicts(self) -> list[Verdict]:
        return self.referee.verdicts()

    def exclude(self, node_id: int, reason: str) -> None:
        self.referee.exclude(node_id, reason)

    def readmit(self, node_id: int, reason: str) -> None:
        self.referee.readmit(node_id, reason)

    def state_dict(self) -> State:
        return {"referee": self.referee.state_dict(), "inner": inner_state.capture(self.inner)}

    def load_state_dict(self, state: State) -> None:
        self.referee.load_state_dict(state["referee"])
        inner_state.restore(self.inner, state["inner"])

    def summary(self) -> None:
        _log(INFO, "\t├──> Warden: %s", self.referee.settings)
        self.inner.summary()

    def start(self, grid: Grid, *args: Any, **kwargs: Any) -> Result:
        return super().start(cast(Grid, GuardedGrid(grid)), *args, **kwargs)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._sent = ArrayRecord(dict(arrays.items()))
        self._training = list(self.inner.configure_train(server_round, arrays, config, grid))
        asked = {message.metadata.dst_node_id for message in self._training}
        for node in grid.get_nodes():
            if node.name and node.node_id in asked:
                self.referee.name(node.node_id, node.name)
        return self._training

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._sent is None:
            raise FedwardenError("Warden must see the model that was sent: call configure_train first")
        sent = flower.views(self._sent)
        credited = flower.credit(self._training, replies)
        contents, refused = flower.well_formed(credited, self._model_key)
        models, metrics = {}, {}
        for node, content in contents.items():
            try:
                models[node] = flower.read_model(content, self._model_key)
                metrics[node] = dict(content.metric_records[flower.size_record(content, self._size_key)])
            except Refused as why:
                refused[node] = str(why)
        before = inner_state.capture(self.inner)
        ruling = self.referee.judge(
            server_round,
            sent,
            {node: (model, metrics[node].get(self._size_key)) for node, model in models.items()},
            refused=refused,
            remarks=flower.align_metrics(metrics, self._size_key),
            absent=sorted({message.metadata.dst_node_id for message in self._training} - credited.keys()),
            carried=before,
        )
        arrays, aggregated = None, None
        if ruling.repair:
            inner_state.restore(self.inner, ruling.repair.carried)
            arrays = flower.to_record(ruling.repair.model)
        elif ruling.models:
            cleared = [
                flower.sent_by(
                    node,
                    credited[node],
                    self._cleared(contents[node], models[node], metrics[node], ruling, node),
                )
                for node in credited
                if node in ruling.models
            ]
            arrays, aggregated = self.inner.aggregate_train(server_round, cleared)
            try:
                arrays = None if arrays is None else _in_form_of(arrays, sent)
            except Refused as why:
                inner_state.restore(self.inner, before)
                ruling.record.notes.append(f"The wrapped strategy's result was dropped: {why}.")
                arrays = None
        self.last_round = ruling.record
        for event in ruling.record.events:
            _log(WARNING, "Warden: %s %s", event.kind, event.text)
        if self._on_round:
            self._on_round(ruling.record)
        return ArrayRecord(dict(self._sent.items())) if arrays is None else arrays, aggregated

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        asked = self.inner.configure_evaluate(server_round, arrays, config, grid)
        self._evaluating = [m for m in asked if not self.referee.is_excluded(m.metadata.dst_node_id)]
        return self._evaluating

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        credited = flower.credit(self._evaluating, replies)
        contents, _ = flower.well_formed(credited, None)
        metrics, sizes = {}, {}
        for node, content in contents.items():
            own = dict(content.metric_records[flower.size_record(content, self._size_key)])
            try:
                sizes[node], metrics[node] = admission.whole_size(own.get(self._size_key)), own
            except Refused as why:
                _log(WARNING, "Warden: evaluation of node %d refused: %s", node, why)
        flower.align_metrics(metrics, self._size_key)
        cleared = []
        for node, size in zip(sizes, cap_sizes(list(sizes.values())), strict=True):
            name = flower.size_record(contents[node], self._size_key)
            content = flower.with_metrics(contents[node], name, metrics[node] | {self._size_key: size})
            cleared.append(flower.sent_by(node, credited[node], content))
        return self.inner.aggregate_evaluate(server_round, cleared) if cleared else None

    def _cleared(
        self, content: RecordDict, received: Arrays, metrics: flower.Metrics, ruling: Ruling, node: int
    ) -> RecordDict:
        name = flower.size_record(content, self._size_key)
        cleared = flower.with_metrics(content, name, metrics | {self._size_key: ruling.sizes[node]})
        name = flower.model_record(content, self._model_key)
        encoded = content.array_records[name]
        cleared[name] = ArrayRecord(
            {
                key: encoded[key] if array is received[key] else Array(array)
                for key, array in ruling.models[node].items()
            }
        )
        return cleared


def _in_form_of(result: ArrayRecord, sent: Arrays) -> ArrayRecord:
    """The result with the model's own dtypes: FedAvg turns counters into float64."""
    kept = {}
    for key, array in flower.views(result).items():
        admission.check_finite(key, array)
        same = key not in sent or array.dtype == sent[key].dtype
        kept[key] = result[key] if same else Array(np.asarray(admission.cast(array, sent[key].dtype)))
    return ArrayRecord(kept)
