"""One simulated client's share of a data set, and the file in which it is handed over."""

from collections.abc import Mapping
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
