"""A trained model on one hospital's data, beside what that hospital would get by itself."""

from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from fedwarden.client.training import train
from fedwarden.errors import FedwardenError
from fedwarden.figures import Figures
from fedwarden.files import replacing
from fedwarden.model_file import model_bytes
from fedwarden.records import RunSummary
from fedwarden.run_folder import RunFolder
from fedwarden.settings import RunSettings
from fedwarden.tasks.base import Examples, Task
from fedwarden.tasks.models import build_model, get_weights
from fedwarden.tasks.scoring import pool, score
from fedwarden.tasks.shares import load_data
from fedwarden.tasks.tally import take_tally
from fedwarden.tasks.trained import Trained

TUNING_ROUNDS = 5


class Comparison(BaseModel):
    format: int = 1
    task: str | None
    all: Figures
    held_out: Figures | None = None
    """On the part that a hospital with this folder never trains on. So are the next two."""
    alone: Figures | None = None
    tuned: Figures | None = None


def compare(trained: Trained, data: Path, *, alone: bool) -> Comparison:
    """With `alone`, `trained.model` is left fine-tuned."""
    task, model = trained.task, trained.model
    split = load_data(task, data)
    rest, held_out = (take_tally(task, model, part) for part in (split.train, split.test))
    result = Comparison(task=trained.summary.task, all=score(task, pool([rest, held_out])))
    for figures in filter(None, (result.all, result.all.grouped)):
        figures.tested_on = "all its records"
    if len(split.test):
        result.held_out = score(task, held_out)
    if alone:
        if not (len(split.train) and len(split.test)):
            raise FedwardenError(f"{data} has too few patients to train on some and test on others")
        own = build_model(task)
        train_alone(task, own, split.train, RunSettings().rounds)
        train_alone(task, model, split.train, TUNING_ROUNDS)
        result.alone, result.tuned = (score(task, take_tally(task, one, split.test)) for one in (own, model))
    return result


def train_alone(task: Task, model: torch.nn.Module, examples: Examples, rounds: int, seed: int = 0) -> None:
    """As a federation of one would, with the task's own settings."""
    for number in range(1, rounds + 1):
        settings = task.training.in_round(number, rounds)
        train(
            task.alone(), model, get_weights(model), examples, settings, np.random.default_rng([seed, number])
        )


def save_tuned(trained: Trained, comparison: Comparison, folder: Path) -> None:
    """As a folder that `predict` and `evaluate` take."""
    kept = trained.summary.model_dump(include={"task", "task_edition", "synthetic", "classes"})
    RunFolder(folder).write_summary(RunSummary(**kept, finished=True, figures=comparison.tuned))
    with replacing(folder / "model.pt", mode=0o600) as file:
        file.write(model_bytes(get_weights(trained.model)))
