"""A run's folder as its one server holds it: the lock, the checkpoint and the model."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout

from fedwarden.errors import FedwardenError
from fedwarden.files import replacing
from fedwarden.records import RoundRecord, RunSummary
from fedwarden.run_folder import RunFolder
from fedwarden.state_file import State, load_state, save_state

CHECKPOINT, MODEL = "checkpoint.zip", "model.pt"


@dataclass
class Checkpoint:
    """Everything that the next round depends on."""

    terms: dict[str, Any]
    """The settings that shape the result, which a resumed run must share."""
    secret: int
    model: dict[str, np.ndarray]
    round: int = 0
    defence: State | None = None
    evaluation: State | None = None
    orders_followed: int = 0
    attended: int = 0
    """How many hospitals were there in the last round. A resumed run gives as many time to return."""


@contextmanager
def sole_server(run: Path) -> Iterator[None]:
    """Hold the folder against other processes. The system lets go of it when this one dies."""
    lock = FileLock(run / ".lock", is_singleton=True)
    try:
        run.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise FedwardenError(f"another server is running in {run}") from None
    except OSError as error:
        raise FedwardenError(f"cannot use {run} as the run's folder: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def stored_edition(run: Path) -> int | None:
    """The edition of the task that the run in this folder began with, if there is one to resume."""
    try:
        return load_state(run / CHECKPOINT)["terms"].get("task_edition", 1)
    except (FedwardenError, KeyError):
        return None


class RunStore:
    """Use it inside `sole_server`."""

    def __init__(self, run: Path) -> None:
        self.folder = RunFolder(run)
        self._checkpoint = run / CHECKPOINT

    def open(self, first: Checkpoint, differences: Callable[[dict[str, Any]], str]) -> Checkpoint:
        """The checkpoint to go on from: `first` in a new folder. A refused folder is left as it was."""
        if not self._checkpoint.exists():
            if self.folder.holds_run() or (self.folder.path / MODEL).exists():
                raise FedwardenError(
                    f"{self.folder.path} holds results but no {CHECKPOINT} to resume from: "
                    "choose another folder"
                )
            save_state(self._checkpoint, vars(first))
            return first
        stored = self._load()
        if changes := differences(stored.terms):
            raise FedwardenError(
                f"{self.folder.path} holds a run with other settings ({changes}): "
                "restore them to resume it, or choose another folder"
            )
        self.folder.keep_rounds(stored.round)
        for draft in self.folder.path.glob(f".{CHECKPOINT}.*.part"):
            draft.unlink()
        return stored

    def commit(self, checkpoint: Checkpoint, record: RoundRecord) -> None:
        """The round counts once the checkpoint is in place; `open` drops a record that got ahead of it."""
        self.folder.append(record)
        save_state(self._checkpoint, vars(checkpoint))

    def publish(self, model: Mapping[str, np.ndarray], summary: RunSummary) -> None:
        """Write the files that follow from the checkpoint."""
        # torch.save would turn a full disk into a RuntimeError that does not name it.
        saved = io.BytesIO()
        torch.save({key: torch.tensor(array) for key, array in model.items()}, saved)
        with replacing(self.folder.path / MODEL) as file:
            file.write(saved.getbuffer())
        self.folder.write_summary(summary)

    def _load(self) -> Checkpoint:
        advice = "Nothing was changed: put back a copy of it, or choose another folder"
        try:
            return Checkpoint(**load_state(self._checkpoint))
        except FedwardenError as error:
            raise FedwardenError(f"{error}. {advice}") from None
        except TypeError:
            raise FedwardenError(f"{self._checkpoint} is not a server's checkpoint. {advice}") from None
