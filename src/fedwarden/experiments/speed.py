"""`fedwarden bench speed`: a default Warden's whole `aggregate_train` beside its rivals'."""

import logging
import math
import time
import tracemalloc
from collections.abc import Iterator
from itertools import product

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg, FedMedian, MultiKrum, Strategy

from fedwarden.experiments.rivals import ByRule
from fedwarden.experiments.rules import byzfl
from fedwarden.server.local_grid import LocalGrid
from fedwarden.strategies.flower.replies import to_record
from fedwarden.strategies.warden import Warden

RIVALS = ("FedAvg", "FedMedian", "MultiKrum", "ByzFL TrMean")
_RIVAL_SECONDS = 5
"""A rival keeps no state, so its rounds cost the same and it may stop after this long."""


def _strategies(clients: int) -> dict[str, Strategy]:
    attackers = clients // 5
    return {
        "Warden": Warden(FedAvg()),
        "FedAvg": FedAvg(),
        "FedMedian": FedMedian(),
        "MultiKrum": MultiKrum(num_malicious_nodes=attackers, num_nodes_to_select=clients - attackers),
        "ByzFL TrMean": ByRule(lambda updates, _, count: byzfl().TrMean(count)(updates), attackers),
    }


def _shapes(parameters: int, arrays: int) -> dict[str, tuple[int, ...]]:
    """Dense layers, each a matrix and a bias, with about this many parameters in all."""
    side = max(2, round(math.sqrt(parameters / (arrays // 2))))
    parts: dict[str, tuple[int, ...]] = {"weight": (side, side - 1), "bias": (side,)}
    return {f"dense{layer}.{part}": shape for layer in range(arrays // 2) for part, shape in parts.items()}


class _Bench:
    """Honest replies: a common step plus noise. They pass from client to client, so that no round repeats."""

    def __init__(self, clients: int, parameters: int, arrays: int) -> None:
        rng = np.random.default_rng(0)

        def near(model: dict[str, np.ndarray], reach: float) -> dict[str, np.ndarray]:
            return {k: v + reach * (rng.random(v.shape, np.float32) - 0.5) for k, v in model.items()}

        self._model = near(
            {key: np.zeros(shape, np.float32) for key, shape in _shapes(parameters, arrays).items()}, 0.2
        )
        centre = near(self._model, 0.01)
        self._records = [to_record(near(centre, 0.01)) for _ in range(clients)]
        self._sizes = rng.integers(800, 1200, clients).tolist()
        self._round = 0
        self._grid = LocalGrid(dict.fromkeys(range(clients), self._answer))

    def _answer(self, instruction: Message) -> Message:
        client = instruction.metadata.dst_node_id
        arrays = ArrayRecord(dict(self._records[(client + self._round) % len(self._records)].items()))
        metrics = MetricRecord({"num-examples": self._sizes[client]})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=instruction)

    def seconds(self, strategy: Strategy, round: int) -> float:
        self._round = round
        asked = strategy.configure_train(round, to_record(self._model), ConfigRecord(), self._grid)
        replies = self._grid.send_and_receive(asked)
        start = time.perf_counter()
        strategy.aggregate_train(round, replies)
        return time.perf_counter() - start

    def peak_bytes(self, strategy: Strategy, rounds: int) -> int:
        """Above the replies, with all the state that the strategy builds up."""
        tracemalloc.start()
        for round in range(1, rounds + 1):
            self.seconds(strategy, round)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


def measure(clients: int, parameters: int, arrays: int, rounds: int) -> dict[str, float]:
    """Mean milliseconds a round for each strategy, taking turns, and Warden's peak memory in MB."""
    bench, strategies = _Bench(clients, parameters, arrays), _strategies(clients)
    times: dict[str, list[float]] = {name: [] for name in strategies}
    for round in range(1, rounds + 1):
        for name, strategy in strategies.items():
            if name not in RIVALS or sum(times[name]) < _RIVAL_SECONDS:
                times[name].append(bench.seconds(strategy, round))
    return {
        "clients": clients,
        "parameters": parameters,
        "arrays": arrays,
        **{name: 1000 * float(np.mean(seconds)) for name, seconds in times.items()},
        "peak_mb": bench.peak_bytes(Warden(FedAvg()), rounds) / 1e6,
        "updates_mb": clients * parameters * 4 / 1e6,
    }


def sweep(
    clients: list[int], parameters: list[int], arrays: list[int], rounds: int
) -> Iterator[dict[str, float]]:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    measure(
        5, 20_000, 10, rounds
    )  # Imports, and loads or compiles the kernel, which happens once in a process.
    for size, pieces, count in product(parameters, arrays, clients):
        yield measure(count, size, pieces, rounds)
