"""One training run under plain FedAvg, which every detector watches and none steers."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord
from flwr.serverapp.strategy import FedAvg

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.hospital import Hospital
from fedwarden.experiments.jobs import Result
from fedwarden.experiments.overstatement.grid import Run, folder_of
from fedwarden.experiments.simulation import Federation, Replies, simulate
from fedwarden.state_file import State
from fedwarden.strategies.detectors.baselines.dagmm import StdNumDagmm
from fedwarden.strategies.detectors.baselines.foolsgold import FoolsGold
from fedwarden.strategies.detectors.baselines.quality_inference import QualityInference
from fedwarden.strategies.detectors.evidence import CannotJudge, Evidence
from fedwarden.strategies.detectors.size_audit import SizeAudit
from fedwarden.strategies.updates import Updates
from fedwarden.tasks.base import Partition
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.models import Weights
from fedwarden.training_settings import TrainingSettings
from fedwarden.warden_settings import WardenSettings

_SERVER_EXAMPLES = 1000


def watch(data: Path, run: Run) -> Result:
    partition = Partition(run.clients, 0, run.seed, run.spread, 1.0 if run.study == "dirichlet" else None)
    honest = [BehaviourSettings()] * run.clients
    federation = Federation(load_task(run.task), folder_of(run.dataset, data), partition, honest)
    attackers = choose_attackers(run, [len(hospital.examples) for hospital in federation.hospitals])
    for client in attackers:
        federation.hospitals[client] = _overstating(run, federation.hospitals[client])
    watchers = _Watchers(run, federation)
    training = federation.task.training.model_copy(update={"epochs": run.epochs})
    for weights in simulate(federation, _HalfAggregated(run), run.rounds, training, watchers.see):
        last = weights
    findings = [watchers.findings.get(client) for client in range(run.clients)]
    return {
        "attackers": attackers,
        "true": [len(hospital.examples) for hospital in federation.hospitals],
        "reported": watchers.reported,
        "estimated": [finding and finding.estimate for finding in findings],
        "flagged": [bool(finding and finding.suspect) for finding in findings],
        "ever_flagged": sorted(watchers.ever_flagged),
        "scores": watchers.scores,
        "test_error": federation.error(last),
    }


def choose_attackers(run: Run, sizes: list[int]) -> list[int]:
    by_size = np.argsort(sizes, kind="stable")
    if run.study == "smallest":
        order = by_size
    elif run.study == "median":
        order = by_size[(run.clients - run.attackers) // 2 :]
    else:
        order = np.random.default_rng([run.seed, run.clients]).permutation(run.clients)
    return sorted(order[: run.attackers].tolist())


def _overstating(run: Run, honest: Hospital) -> Hospital:
    # The start of its share, and not a sample: a smaller hospital also has fewer patients.
    kept = len(honest.examples) if run.study == "on-top" else max(1, round(len(honest.examples) / run.factor))
    behaviour = BehaviourSettings.model_validate(f"overstating:method={run.method}:factor={run.factor}")
    return Hospital(honest.task, honest.examples.take(slice(kept)), behaviour, identity=honest.identity)


def _aggregated(run: Run, round: int) -> list[int]:
    """Quality Inference needs a different half in each round. The other detectors see every client."""
    order = np.random.default_rng([run.seed, round, run.clients]).permutation(run.clients)
    return sorted(order[: -(-run.clients // 2)].tolist())


class _HalfAggregated(FedAvg):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        half = _aggregated(self._run, server_round)
        return super().aggregate_train(server_round, [m for m in replies if m.metadata.src_node_id in half])


class _Watchers:
    def __init__(self, run: Run, federation: Federation) -> None:
        self._run, self._federation = run, federation
        self._trainable = [key for key, _ in federation.hospitals[0].model.named_parameters()]
        rows = np.random.default_rng(run.seed).permutation(len(federation.test_set))
        self._server_data = federation.test_set.take(rows[:_SERVER_EXAMPLES])
        self._audit = SizeAudit(WardenSettings(same_training=True))
        self._states: dict[str, State] = {}
        self.findings: dict[int, Evidence] = {}
        self.ever_flagged: set[int] = set()
        self.reported: list[int] = []
        self.scores: list[dict[str, list[float]]] = []
        """For each round, the scores of every client by each detector that could judge."""

    def see(self, round: int, sent: Weights, replies: Replies, settings: TrainingSettings) -> None:
        updates = self._updates(round, sent, replies)
        self.reported = updates.sizes.tolist()
        scores: dict[str, Any] = {"smallest-report": [-size for size in self.reported]}
        with suppress(CannotJudge):
            self.findings = self._audit.score(self._states.setdefault("audit", {}), updates)[1]
            self.ever_flagged |= {client for client, finding in self.findings.items() if finding.suspect}
            scores["audit"] = [self.findings[client].score for client in updates.clients]
        for detector in (FoolsGold(), StdNumDagmm()):
            with suppress(CannotJudge):
                evidence = detector.score(self._states.setdefault(detector.name, {}), updates)[1]
                scores[detector.name] = [evidence[client].score for client in updates.clients]
        half, state = _aggregated(self._run, round), self._states.setdefault(QualityInference.name, {})
        with suppress(CannotJudge):
            QualityInference().score(state, replace(updates, clients=half, trusted=updates.trusted[half]))
            scores[QualityInference.name] = [-state["points"].get(str(c), 0) for c in updates.clients]
        self.scores.append(scores)

    def _updates(self, round: int, sent: Weights, replies: Replies) -> Updates:
        base = {key: sent[key] for key in self._trainable}
        models, everyone = [model for model, _ in replies.values()], np.ones(len(replies), bool)
        return Updates(
            round=round,
            clients=list(replies),
            sizes=np.array([size for _, size in replies.values()]),
            trusted=everyone,
            base=base,
            models=models,
            seed=self._run.seed,
            accuracy=lambda: 1 - self._federation.error(sent, self._server_data),
        )
