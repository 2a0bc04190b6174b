"""The model of a run's folder, of a hospital's `--out` folder or of a model file, with its task."""

from dataclasses import dataclass
from pathlib import Path

import torch

from fedwarden.errors import FedwardenError
from fedwarden.model_file import read_model
from fedwarden.record_settings import RecordSettings
from fedwarden.records import RunSummary
from fedwarden.run_folder import RunFolder
from fedwarden.tasks.base import Task
from fedwarden.tasks.catalogue import is_built_in, load_task
from fedwarden.tasks.models import build_model, set_weights


@dataclass(frozen=True)
class Trained:
    task: Task
    model: torch.nn.Module
    summary: RunSummary


def open_trained(run: Path, spec: str | None, records: RecordSettings, kind: type = Task) -> Trained:
    folder, file = (run.parent, run) if run.is_file() else (run, run / "model.pt")
    bare = run.is_file() and not RunFolder(folder).holds_run()
    summary = RunSummary(task=None) if bare else RunFolder(folder).summary()
    spec = spec or _built_in(summary.task, run)
    task = load_task(spec)
    if not issubclass(type(task), kind):
        raise FedwardenError(f"task {spec!r} does not read ECG records; load its model.pt with torch.load")
    weights, newest = read_model(file), task.edition
    # A model file alone does not say which edition it is of, but it fits only one.
    for edition in dict.fromkeys([newest if bare else summary.task_edition, newest, 1]):
        task = load_task(spec, edition, records)
        model = build_model(task)
        try:
            set_weights(model, weights)
        except RuntimeError:
            continue
        if summary.classes and summary.classes != list(task.classes):
            raise FedwardenError(f"{run} was trained for other classes than those of task {spec!r}")
        if not all(value.isfinite().all() for value in model.state_dict().values()):
            raise FedwardenError(f"{file} holds weights that are not finite")
        return Trained(task, model, summary.model_copy(update={"task": spec, "task_edition": edition}))
    raise FedwardenError(f"{file} does not fit the model of task {spec!r}")


def _built_in(named: str | None, run: Path) -> str:
    """A run's folder may come from anyone, so its word alone never imports code."""
    if named is None:
        raise FedwardenError(f"{run} does not name its task: give it with --task")
    if not is_built_in(named):
        raise FedwardenError(
            f"{run} names the task {named!r:.200}: if you trust that code, give it with --task"
        )
    return named
