"""One hospital behind the ClientApp: it checks each message, then trains or evaluates."""

import logging
import math
from collections.abc import Callable
from typing import Any

from flwr.app import ArrayRecord, Context, MetricRecord, RecordDict

from fedwarden.client.hospital import Hospital
from fedwarden.errors import FedwardenError
from fedwarden.instruction import ARRAYS, CONFIG, METRICS, PROXIMAL_MU, SIZE, Instruction, accept
from fedwarden.settings import SIMULATION, Cast, RunSettings, SiteSettings
from fedwarden.settings_sources import read_settings
from fedwarden.strategies.admission import Refused, admit
from fedwarden.strategies.flower.replies import to_record, views
from fedwarden.tasks.base import Split, Task
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.models import Weights, get_weights, set_weights
from fedwarden.tasks.scoring import as_evaluation, score
from fedwarden.tasks.shares import load_data, partition_for
from fedwarden.tasks.tally import Tally, size_of, take_tally

log = logging.getLogger("fedwarden.client")

_PARTITION_ID, _PARTITIONS = "partition-id", "num-partitions"
_opened: dict[str, "Site"] = {}


class Site:
    def __init__(self, settings: SiteSettings, read: Callable[[Task], Split]) -> None:
        self.settings, self._read = settings, read
        self._open(None)

    def _open(self, edition: int | None) -> None:
        task = load_task(self.settings.task, edition, self.settings)
        data = self._read(task)
        self._hospital = Hospital(task, data.train, self.settings.behaviour, identity=self.settings.identity)
        self.task, self.data, self._form = task, data, get_weights(self._hospital.model)

    def follow(self, edition: int) -> None:
        """Turn to the run's edition of the task, which may split the data another way."""
        try:
            if edition != self.task.edition:
                self._open(edition)
        except FedwardenError as error:
            log.error("Cannot take part: %s", error)
            raise FedwardenError(
                f"it cannot run edition {edition} of the task; its own log says why"
            ) from None

    def train(self, content: RecordDict) -> RecordDict:
        asked, weights = self._accept(content)
        mu = content.config_records[CONFIG].get(PROXIMAL_MU, 0)
        if not isinstance(mu, int | float) or not 0 <= mu < math.inf:
            raise FedwardenError(f"the server's {PROXIMAL_MU} is not a number of 0 or more")
        weights, size = self._hospital.update(
            weights, asked.training, round=asked.round, seed=asked.seed, proximal_mu=mu
        )
        log.info("Round %d of %d: trained on %d examples.", asked.round, asked.rounds, len(self.data.train))
        return RecordDict({ARRAYS: to_record(weights), METRICS: MetricRecord({SIZE: size})})

    def evaluate(self, content: RecordDict) -> RecordDict:
        asked, weights = self._accept(content)
        tally = self._tally(weights)
        if size_of(tally):
            log.info("Round %d of %d: %s.", asked.round, asked.rounds, score(self.task, tally).headline)
        counts = {key: value.ravel().tolist() for key, value in tally.items()}
        return RecordDict({METRICS: MetricRecord({SIZE: size_of(tally), **counts})})

    def figures(self, weights: Weights) -> dict[str, Any]:
        """A model's result on this hospital's held-out data, as fields of a run's summary."""
        tally = self._tally(weights)
        own = as_evaluation(score(self.task, tally), tally).model_dump() if size_of(tally) else {}
        return own | {"task_edition": self.task.edition}

    def _tally(self, weights: Weights) -> Tally:
        set_weights(self._hospital.model, weights)
        return take_tally(self.task, self._hospital.model, self.data.test)

    def _accept(self, content: RecordDict) -> tuple[Instruction, Weights]:
        instruction = accept(content.config_records.get(CONFIG), self.settings)
        self.follow(instruction.edition)
        try:
            model = admit(views(content.array_records.get(ARRAYS, ArrayRecord())), 1, self._form)
        except Refused as problem:
            raise FedwardenError(f"the server's model does not fit this hospital's: {problem}") from None
        return instruction, model.arrays


def open_site(context: Context) -> Site:
    """The node's site. It is kept, since loading data is slow; a simulation's worker serves many."""
    key = repr((context.node_config, context.run_config))
    if key not in _opened:
        simulated = _PARTITION_ID in context.node_config and "data" not in context.node_config
        _opened[key] = _simulated(context) if simulated else _real(context)
    return _opened[key]


def _real(context: Context) -> Site:
    """The run config is the server's word, so nothing in it may choose the code or the files."""
    own = {
        key: value for key, value in context.node_config.items() if key not in (_PARTITION_ID, _PARTITIONS)
    }
    settings = read_settings(SiteSettings, ("the node config", own))
    return Site(settings, lambda task: load_data(task, settings.data))


def _simulated(context: Context) -> Site:
    """Flower's simulation gives a node only its number; the rest comes from the run config."""
    config, index = context.run_config, int(context.node_config[_PARTITION_ID])
    given = {key.removeprefix(SIMULATION): config[key] for key in config if key.startswith(SIMULATION)}
    count = {"clients": context.node_config.get(_PARTITIONS)}
    cast = read_settings(Cast, ("the run config", given), ("the node config", count))
    run = read_settings(RunSettings, ("the run config", {key: config.get(key) for key in ("task", "seed")}))
    if cast.data is None:
        raise FedwardenError(f"no data: set data in the node config, or {SIMULATION}data in the run config")
    settings = SiteSettings.simulated(cast.data, run.task, cast.behaviours()[index], index)
    partition, settings = partition_for(cast, run.seed), settings.model_copy(update=dict(cast.records()))
    return Site(settings, lambda task: task.shard(settings.data, partition, index))
