"""One simulated client's share of a data set, and the file in which it is handed over."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path

import numpy as np

from fedwarden.settings import Cast
from fedwarden.state_file import load_state, save_state
from fedwarden.tasks.base import Examples, Partition, Split, Task

SUFFIX = ".share"


def partition_for(cast: Cast, seed: int) -> Partition:
    behaviours = cast.behaviours()
    poisoners = sum(behaviour.poisons for behaviour in behaviours)
    return Partition(len(behaviours), poisoners, seed, cast.spread, cast.dirichlet)


def hospital_name(client: int, partition: Partition) -> str:
    return f"hospital-{client + 1:0{len(str(partition.clients))}}"


def with_guests(sites: Mapping[str, Split], partition: Partition) -> dict[str, Split]:
    """Add clients until there are as many as `partition` has.

    Each gets copies of the sites' training examples, as many as the mean site has, so that the sites
    lose nothing to it and no held-out patient is trained on.
    """
    splits = dict(sites)
    names = (hospital_name(client, partition) for client in count(len(sites)))
    for client, name in zip(
        range(len(sites), partition.clients), (n for n in names if n not in sites), strict=False
    ):
        rng = np.random.default_rng([partition.seed, 5, client])
        parts = [site.train for site in sites.values()]
        drawn = [rng.choice(len(part), -(-len(part) // len(parts)), replace=False) for part in parts]
        train = Examples.join([part.take(np.sort(rows)) for part, rows in zip(parts, drawn, strict=True)])
        splits[name] = Split(train, train.take(slice(0)))
    return splits


def save_share(path: Path, split: Split) -> None:
    save_state(path, {"train": _stored(split.train), "test": _stored(split.test)})


def save_tests(path: Path, tests: Mapping[str, Examples]) -> None:
    """Test examples by hospital, or under "" where they are nobody's in particular."""
    save_state(path, {"tests": {name: _stored(test) for name, test in tests.items()}})


def load_data(task: Task, data: Path) -> Split:
    """A saved share, or else whatever the task reads."""
    if data.suffix != SUFFIX:
        return task.load(data)
    stored = load_state(data)
    return Split(Examples(*stored["train"]), Examples(*stored["test"]))


def load_tests(task: Task, data: Path) -> dict[str, Examples]:
    if data.suffix == SUFFIX and (tests := load_state(data).get("tests")) is not None:
        return {name: Examples(*stored) for name, stored in tests.items()}
    return {"": load_data(task, data).test}


def _stored(examples: Examples) -> list[np.ndarray | None]:
    return [examples.x, examples.y, examples.patient]
