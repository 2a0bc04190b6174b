"""The gRPC Grid under load: beside a SuperLink, with a large model, with a crowd, and over a long run."""

import io
import json
import logging
import math
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from flwr.app import Context, RecordDict
from flwr.serverapp.strategy import FedAvg

from fedwarden.experiments import load_apps
from fedwarden.experiments.load_nodes import PROCESSES, connected
from fedwarden.records import RoundRecord
from fedwarden.server.flower_local import local_link
from fedwarden.server.screen import Screen

Figures = dict[str, Any]

_MB = 10**6
_OVERHEAD_NODES = 2
_TASK = "ecg-0.3"


def measure(part: Callable[..., Figures], *arguments: int) -> Figures:
    """Run `part` in a new process, whose memory then owes nothing to the other parts."""
    with ProcessPoolExecutor(1, PROCESSES, initializer=_hush_flower) as pool:
        return pool.submit(part, *arguments).result()


def overhead(rounds: int) -> Figures:
    """Median seconds to send a model to two nodes and get theirs back, with TLS and authentication."""
    ours, theirs = grpc_seconds(10 * rounds), superlink_seconds(rounds)
    sizes = [
        {
            "model_bytes": size,
            "grpc_s": ours[size],
            "superlink_s": theirs[size],
            "ratio": theirs[size] / ours[size],
        }
        for size in load_apps.MODEL_BYTES
    ]
    return {"nodes": _OVERHEAD_NODES, "grpc_rounds": 10 * rounds, "superlink_rounds": rounds, "sizes": sizes}


def grpc_seconds(rounds: int) -> dict[int, float]:
    with connected(_OVERHEAD_NODES) as (grid, folder):
        config = _timing_config(folder, rounds)
        load_apps.server_app(grid, Context(1, 1, {}, RecordDict(), config))
        return _medians(config)


def superlink_seconds(rounds: int) -> dict[int, float]:
    with local_link() as link:
        for number in range(_OVERHEAD_NODES):
            link.add_node(f"node-{number}")
        config = _timing_config(link.folder, rounds)
        link.run(f"{load_apps.__name__}:server_app", f"{load_apps.__name__}:client_app", config, quiet=True)
        return _medians(config)


def large_model(megabytes: int) -> Figures:
    """One round of Warden(FedAvg) with three nodes."""
    from fedwarden.strategies.warden import Warden

    model, warden = load_apps.random_model(megabytes * _MB), Warden(FedAvg(fraction_evaluate=0))
    with connected(3) as (grid, _):
        began = time.perf_counter()
        result = warden.start(grid, model, num_rounds=1)
        seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    moved = result.arrays.to_numpy_ndarrays()[0] - model.to_numpy_ndarrays()[0]
    return {
        "model_mb": megabytes,
        "nodes": 3,
        "replies_used": sum(client.status == "used" for client in warden.last_round.clients),
        "intact": bool(moved.min() > -1e-6 and moved.max() < load_apps.STEP + 1e-6 and moved.mean() > 0),
        "round_s": seconds,
        "server_peak_mb": peak / _MB,
    }


def long_run(nodes: int, rounds: int) -> Figures:
    """The real server's loop on the ECG model: Warden, federated evaluation and a checkpoint each round."""
    from fedwarden.server.coordinator import Coordinator
    from fedwarden.settings import CoordinatorSettings
    from fedwarden.tasks.catalogue import load_task
    from fedwarden.tasks.tally import tally_shapes

    settings = CoordinatorSettings(task=_TASK, rounds=rounds, hospitals=nodes)
    shapes = tally_shapes(load_task(_TASK), by_patient=False)
    tally = {key: math.prod(shape) for key, shape in shapes.items()}
    with connected(nodes, tally) as (grid, folder), redirect_stdout(io.StringIO()):
        (folder / "run").mkdir()
        meter = _Meter()
        Coordinator(grid, settings, folder / "run", meter).run()
    marks = sorted({max(1, rounds * fifth // 5) for fifth in range(6)})
    return {
        "nodes": nodes,
        "rounds": len(meter.times),
        "replies": meter.replies,
        "replies_asked": nodes * rounds,
        "round_s": median(later - earlier for earlier, later in pairwise(meter.times)),
        "server_mb_by_round": {mark: meter.memory[mark - 1] / _MB for mark in marks},
    }


class _Meter(Screen):
    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []
        self.memory: list[int] = []
        self.replies = 0

    def round(self, record: RoundRecord) -> None:
        self.times.append(time.perf_counter())
        self.memory.append(psutil.Process().memory_info().rss)
        self.replies += sum(client.status not in ("absent", "refused") for client in record.clients)


def _timing_config(folder: Path, rounds: int) -> dict[str, Any]:
    return {"nodes": _OVERHEAD_NODES, "rounds": rounds, "out": str(folder / "seconds.json")}


def _medians(config: dict[str, Any]) -> dict[int, float]:
    return {
        int(size): median(seconds) for size, seconds in json.loads(Path(config["out"]).read_text()).items()
    }


def _hush_flower() -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
