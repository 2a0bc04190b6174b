"""The defences that are compared. Flower's own are told the true number of attackers."""

from collections.abc import Callable, Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Bulyan, FedAvg, FedMedian, FedTrimmedAvg, MultiKrum, Strategy

from fedwarden.records import RoundRecord
from fedwarden.strategies.detectors.baselines.foolsgold import pardoned_similarity
from fedwarden.strategies.warden import Warden
from fedwarden.warden_settings import WardenSettings

DEFENCES = ("FedAvg", "FedMedian", "FedTrimmedAvg", "MultiKrum", "Bulyan", "FoolsGold", "Literal", "Warden")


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
    return builders[name]()


class FoolsGoldAvg(FedAvg):
    """FoolsGold's published weights (κ = 1) in place of sizes. For full participation only."""

    _histories: np.ndarray | float = 0.0

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._sent = _flat(arrays)
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        ordered = sorted(replies, key=lambda reply: reply.metadata.src_node_id)
        models = np.stack([_flat(reply.content.array_records["arrays"]) for reply in ordered])
        self._histories = self._histories + (models - self._sent)
        distinct = (1 - pardoned_similarity(np.asarray(self._histories))).clip(1e-9, 1)
        distinct = (distinct / distinct.max()).clip(max=0.99)
        weights = (np.log(distinct / (1 - distinct)) + 0.5).clip(0, 1)
        for reply, weight in zip(ordered, weights.tolist(), strict=True):
            reply.content.metric_records["metrics"]["num-examples"] = weight
        return super().aggregate_train(server_round, ordered)


def _flat(record: ArrayRecord) -> np.ndarray:
    return np.concatenate(record.to_numpy_ndarrays(), axis=None)
