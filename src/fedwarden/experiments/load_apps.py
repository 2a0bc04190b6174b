"""Apps that do no training, so that what is timed is the runtime. Importing them does not import torch."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MessageType, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedwarden.errors import FedwardenError
from fedwarden.instruction import ARRAYS, METRICS, SIZE
from fedwarden.strategies.guarded_grid import GuardedGrid

MODEL_BYTES = (100_000, 4_000_000)
STEP = 0.01
_DEADLINE_SECONDS = 300

client_app = ClientApp()
server_app = ServerApp()


def random_model(size_bytes: int) -> ArrayRecord:
    """Fresh values each time: a SuperLink does not resend an array that it already holds."""
    return ArrayRecord([np.random.default_rng().random(size_bytes // 4, np.float32)])


@client_app.train()
def step(message: Message, context: Context) -> Message:
    """Move each weight by a random amount between 0 and `STEP`."""
    rng, moved = np.random.default_rng(), ArrayRecord()
    for key, array in message.content.array_records[ARRAYS].items():
        values = array.numpy()
        moved[key] = Array(values + STEP * rng.random(values.shape, np.float32))
    return Message(RecordDict({ARRAYS: moved, METRICS: MetricRecord({SIZE: 100})}), reply_to=message)


@client_app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    """The node config has the length of each part of a tally."""
    metrics = MetricRecord({key: [1] * int(length) for key, length in context.node_config.items()})
    return Message(RecordDict({METRICS: metrics}), reply_to=message)


@server_app.main()
def time_exchanges(grid: Grid, context: Context) -> None:
    """Write the seconds of each round, by model size, to the file `out`. One round first warms up."""
    config, deadline = context.run_config, time.monotonic() + _DEADLINE_SECONDS
    while len(nodes := list(grid.get_node_ids())) < int(config["nodes"]):
        if time.monotonic() > deadline:
            raise FedwardenError(f"only {len(nodes)} of {config['nodes']} nodes connected")
        time.sleep(0.1)
    _timed_round(grid, nodes, min(MODEL_BYTES))
    rounds = range(int(config["rounds"]))
    seconds = {size: [_timed_round(grid, nodes, size) for _ in rounds] for size in MODEL_BYTES}
    Path(str(config["out"])).write_text(json.dumps(seconds))


def _timed_round(grid: Grid, nodes: list[int], size_bytes: int) -> float:
    content = RecordDict({ARRAYS: random_model(size_bytes)})
    instructions = [Message(content, node, MessageType.TRAIN) for node in nodes]
    began = time.perf_counter()
    # On a SuperLink this polls more eagerly than Flower's own loop, which sleeps 3 s at a time.
    replies = GuardedGrid(grid).send_and_receive(instructions, timeout=_DEADLINE_SECONDS)
    seconds = time.perf_counter() - began
    if sum(reply.has_content() for reply in replies) != len(nodes):
        raise FedwardenError("a node did not answer, so the round cannot be timed")
    return seconds
