"""Cross-validation by patient: every patient is tested once, by a federation that never saw them."""

import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from flwr.app import Context, RecordDict
from pydantic import BaseModel

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.app import app as client_app
from fedwarden.client.comparison import TUNING_ROUNDS, train_alone
from fedwarden.errors import FedwardenError
from fedwarden.experiments.jobs import Result
from fedwarden.model_file import read_model
from fedwarden.run_folder import RunFolder
from fedwarden.server.app import app as server_app
from fedwarden.server.local_grid import LocalGrid
from fedwarden.settings import Cast
from fedwarden.tasks.base import Examples, Partition, Split, Task
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.ecg.record_task import RecordTask
from fedwarden.tasks.models import build_model, set_weights
from fedwarden.tasks.scoring import pool
from fedwarden.tasks.shares import save_share, with_guests
from fedwarden.tasks.tally import Tally, take_tally

FOLDS = 5
_DEALT_TO = 4


class Fold(BaseModel, frozen=True):
    task: str
    data: Path | None
    sites: Path | None
    seed: int
    fold: int
    rounds: int
    strategy: str
    guests: tuple[BehaviourSettings, ...]
    compare: bool


def run_fold(job: Fold) -> Result:
    """Each way of training gives a tally for each hospital's test patients."""
    task = load_task(job.task)
    splits = _splits(_hospitals(job.task, job.data, job.sites, job.seed), job.seed, job.fold)
    federated = build_model(task)
    with TemporaryDirectory(prefix="fedwarden-bench-") as scratch:
        run = _federate(job, splits, Path(scratch))
        weights, clients = read_model(run.path / "model.pt"), run.summary().clients
    set_weights(federated, weights)
    ways: dict[str, Callable[[Split], torch.nn.Module]] = {"federated": lambda _: federated}
    if job.compare:

        def trained(examples: Examples, tune: bool = False) -> torch.nn.Module:
            model = build_model(task, job.seed)
            if tune:
                set_weights(model, weights)
            train_alone(task, model, examples, TUNING_ROUNDS if tune else job.rounds, job.seed)
            return model

        pooled = trained(Examples.join([split.train for split in splits.values()]))
        ways |= {
            "pooled": lambda _: pooled,
            "alone": lambda split: trained(split.train),
            "fine-tuned": lambda split: trained(split.train, tune=True),
        }
    return {
        "tallies": {
            way: {name: _listed(task, model_for(split), split.test) for name, split in splits.items()}
            for way, model_for in ways.items()
        },
        "clients": [client.model_dump(mode="json") for client in clients],
    }


def summed(results: Sequence[Result], way: str, hospital: str | None = None) -> Tally:
    tallies = (
        tally for r in results for name, tally in r["tallies"][way].items() if hospital in (None, name)
    )
    return pool([{key: np.array(counts) for key, counts in tally.items()} for tally in tallies])


def _listed(task: Task, model: torch.nn.Module, test: Examples) -> dict[str, list]:
    return {key: counts.tolist() for key, counts in take_tally(task, model, test).items()}


@lru_cache(maxsize=1)
def _hospitals(spec: str, data: Path | None, sites: Path | None, seed: int) -> dict[str, Examples]:
    task = load_task(spec)
    if not isinstance(task, RecordTask):
        raise FedwardenError(f"task {spec!r} has no patients to cross-validate by")
    if data is None:
        return {name: task.everything(folder) for name, folder in Cast(sites=sites).site_folders().items()}
    whole = task.everything(data)
    hosts = _in_turn(whole, _DEALT_TO, np.random.default_rng([seed, 0]))
    return {f"hospital-{host + 1}": whole.take(hosts == host) for host in range(_DEALT_TO)}


def _splits(hospitals: Mapping[str, Examples], seed: int, fold: int) -> dict[str, Split]:
    rng = np.random.default_rng([seed, 1])
    tests = {name: _in_turn(own, FOLDS, rng) == fold for name, own in hospitals.items()}
    return {name: Split(own.take(~tests[name]), own.take(tests[name])) for name, own in hospitals.items()}


def _in_turn(examples: Examples, parts: int, rng: np.random.Generator) -> np.ndarray:
    """For each example, the part that its patient is dealt to."""
    assert examples.patient is not None
    patients, rows = np.unique(examples.patient, return_inverse=True)
    return ((rng.permutation(len(patients)) + rng.integers(parts)) % parts)[rows]


def _federate(job: Fold, splits: Mapping[str, Split], folder: Path) -> RunFolder:
    """The real ServerApp and ClientApp. They get no test patient, so no round is spent on evaluating."""
    behaviours = [BehaviourSettings()] * len(splits) + list(job.guests)
    everyone = with_guests(splits, Partition(len(behaviours), 0, job.seed))
    nodes = {}
    for node, (split, behaviour) in enumerate(zip(everyone.values(), behaviours, strict=True)):
        save_share(share := folder / f"{node}.share", Split(split.train, split.test.take(slice(0))))
        own: dict[str, Any] = {
            "task": job.task,
            "data": str(share),
            "behaviour": behaviour.model_dump_json(),
            "identity": node,
        }
        nodes[node + 2] = partial(client_app, context=Context(1, node + 2, own, RecordDict(), {}))
    config = job.model_dump(include={"task", "seed", "rounds", "strategy"}) | {"out": str(folder / "run")}
    grid = LocalGrid(nodes, dict(zip(nodes, everyone, strict=True)))
    with redirect_stdout(io.StringIO()):
        server_app(grid, Context(1, 1, {"secret": job.seed}, RecordDict(), config))
    return RunFolder(folder / "run")
