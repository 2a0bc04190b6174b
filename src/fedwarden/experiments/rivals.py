"""The defences that are compared. The rivals that can use it are told the true number of attackers."""

from collections.abc import Callable, Iterable

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Bulyan, FedAvg, FedMedian, FedTrimmedAvg, MultiKrum, Strategy

from fedwarden.experiments.collusion import flatten, unflatten
from fedwarden.experiments.rules import RULES, Rule
from fedwarden.experiments.simulation import to_weights
from fedwarden.records import RoundRecord
from fedwarden.strategies.buffers import find_buffers
from fedwarden.strategies.detectors.baselines.foolsgold import pardoned_similarity
from fedwarden.strategies.warden import Warden
from fedwarden.tasks.models import Weights
from fedwarden.warden_settings import WardenSettings

DEFENCES = (
    "FedAvg",
    "FedMedian",
    "FedTrimmedAvg",
    "MultiKrum",
    "Bulyan",
    "FoolsGold",
    "FLAME",
    "ARC+NNM+TrMean",
    "ARC+CAF",
    "Literal",
    "Warden",
)


def admits(defence: str, clients: int, attackers: int) -> bool:
    return defence != "Bulyan" or clients >= 4 * attackers + 3


def build_defence(
    name: str,
    clients: int,
    attackers: int,
    settings: WardenSettings | None,
    seed: int,
    on_round: Callable[[RoundRecord], None],
) -> Strategy:
    if name in ("Warden", "Literal"):
        return Warden(FedAvg(), settings, seed=seed, on_round=on_round)
    builders: dict[str, Callable[[], Strategy]] = {
        "FedAvg": FedAvg,
        "FedMedian": FedMedian,
        "FedTrimmedAvg": lambda: FedTrimmedAvg(beta=(attackers + 0.01) / clients),
        "MultiKrum": lambda: MultiKrum(
            num_malicious_nodes=attackers, num_nodes_to_select=clients - attackers
        ),
        "Bulyan": lambda: Bulyan(num_malicious_nodes=attackers),
        "FoolsGold": FoolsGoldAvg,
    }
    return builders[name]() if name in builders else ByRule(RULES[name], attackers)


class _Remembering(FedAvg):
    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._sent = to_weights(arrays)
        return super().configure_train(server_round, arrays, config, grid)

    @staticmethod
    def _in_order(replies: Iterable[Message]) -> tuple[list[Message], list[Weights]]:
        ordered = sorted(replies, key=lambda reply: reply.metadata.src_node_id)
        return ordered, [to_weights(reply.content.array_records["arrays"]) for reply in ordered]


class ByRule(_Remembering):
    """A rule on the trainable arrays. Buffers would swamp its distances, so they take their median."""

    def __init__(self, rule: Rule, attackers: int) -> None:
        super().__init__()
        self._rule, self._attackers = rule, attackers

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        ordered, models = self._in_order(replies)
        buffers = {key: np.median([model[key] for model in models], 0) for key in find_buffers(self._sent)}
        keys = [key for key in self._sent if key not in buffers]
        origin = flatten(self._sent, keys)
        updates = np.stack([flatten(model, keys) - origin for model in models], dtype=np.float32)
        sizes = np.array([reply.content.metric_records["metrics"]["num-examples"] for reply in ordered])
        model = unflatten(origin + self._rule(updates, sizes, self._attackers), self._sent | buffers, keys)
        return ArrayRecord({key: Array(np.asarray(array)) for key, array in model.items()}), None


class FoolsGoldAvg(_Remembering):
    """FoolsGold's published weights (κ = 1) in place of sizes. For full participation only."""

    _histories: np.ndarray | float = 0.0

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        ordered, models = self._in_order(replies)
        keys = list(self._sent)
        updates = np.stack([flatten(model, keys) for model in models]) - flatten(self._sent, keys)
        self._histories = self._histories + updates
        distinct = (1 - pardoned_similarity(np.asarray(self._histories))).clip(1e-9, 1)
        distinct = (distinct / distinct.max()).clip(max=0.99)
        weights = (np.log(distinct / (1 - distinct)) + 0.5).clip(0, 1)
        for reply, weight in zip(ordered, weights.tolist(), strict=True):
            reply.content.metric_records["metrics"]["num-examples"] = weight
        return super().aggregate_train(server_round, ordered)
