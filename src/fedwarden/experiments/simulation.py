"""One federated run in this process, with a real Flower strategy on the in-process Grid."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.hospital import Hospital
from fedwarden.metrics import error_rate
from fedwarden.server.local_grid import LocalGrid
from fedwarden.strategies.flower.replies import to_record
from fedwarden.tasks.base import Examples, Partition, Task
from fedwarden.tasks.models import Weights, build_model, confusion, get_weights, set_weights
from fedwarden.training_settings import TrainingSettings

Replies = dict[int, tuple[Weights, int]]
"""Model and reported size, by client."""
Tamper = Callable[[int, Weights, Replies, TrainingSettings], None]
"""Sees the round, its model and settings, and every reply before the server does. It may change those."""


def to_weights(record: ArrayRecord) -> Weights:
    return {key: array.numpy() for key, array in record.items()}


class Federation:
    """Simulated hospitals. Client i has behaviour i and node id i; those beyond `behaviours` stay away."""

    def __init__(
        self, task: Task, data: Path, partition: Partition, behaviours: Sequence[BehaviourSettings]
    ) -> None:
        self.task, self.data, self.partition = task, data, partition
        self.hospitals = [
            Hospital(task, task.shard(data, partition, client).train, behaviour, identity=client)
            for client, behaviour in enumerate(behaviours)
        ]
        self._model = build_model(task, partition.seed)
        self.first_weights = get_weights(self._model)

    @cached_property
    def test_set(self) -> Examples:
        return self.task.test_set(self.data, self.partition)

    def error(self, weights: Weights, examples: Examples | None = None) -> float:
        set_weights(self._model, weights)
        return error_rate(confusion(self.task, self._model, self.test_set if examples is None else examples))


def simulate(
    federation: Federation,
    strategy: Strategy,
    rounds: int,
    training: TrainingSettings | None = None,
    tamper: Tamper | None = None,
) -> Iterator[Weights]:
    """Yield the global model after each round. Every strategy meets the same batches."""
    seed = federation.partition.seed
    replies: Replies = {}

    def answer(instruction: Message) -> Message:
        weights, size = replies[instruction.metadata.dst_node_id]
        content = RecordDict({"arrays": to_record(weights), "metrics": MetricRecord({"num-examples": size})})
        return Message(content, reply_to=instruction)

    grid = LocalGrid(dict.fromkeys(range(len(federation.hospitals)), answer))
    weights = federation.first_weights
    for number in range(1, rounds + 1):
        settings = (training or federation.task.training).in_round(number, rounds)
        random.seed(f"{seed}/{number}")
        instructions = list(strategy.configure_train(number, to_record(weights), ConfigRecord(), grid))
        replies.clear()
        for client in sorted(message.metadata.dst_node_id for message in instructions):
            replies[client] = federation.hospitals[client].update(weights, settings, round=number, seed=seed)
        if tamper:
            tamper(number, weights, replies, settings)
        arrays, _ = strategy.aggregate_train(number, grid.send_and_receive(instructions))
        if arrays is not None:
            weights = {key: value.astype(weights[key].dtype) for key, value in to_weights(arrays).items()}
        yield weights
