"""One simulated client's share of a data set, and the file in which it is handed over."""

from pathlib import Path

from fedwarden.settings import Cast
from fedwarden.state_file import load_state, save_state
from fedwarden.tasks.base import Examples, Partition, Split, Task

SUFFIX = ".share"


def partition_for(cast: Cast, seed: int) -> Partition:
    behaviours = cast.behaviours()
    poisoners = sum(behaviour.poisons for behaviour in behaviours)
    return Partition(len(behaviours), poisoners, seed, cast.spread, cast.dirichlet)


def save_share(path: Path, split: Split) -> None:
    save_state(path, {"train": [split.train.x, split.train.y], "test": [split.test.x, split.test.y]})


def load_data(task: Task, data: Path) -> Split:
    """A saved share, or else whatever the task reads."""
    if data.suffix != SUFFIX:
        return task.load(data)
    stored = load_state(data)
    return Split(Examples(*stored["train"]), Examples(*stored["test"]))
