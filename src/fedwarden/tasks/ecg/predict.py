"""Labelling a record's strips with a run's model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fedwarden.errors import FedwardenError
from fedwarden.run_folder import RunFolder
from fedwarden.tasks.catalogue import BUILT_IN, load_task
from fedwarden.tasks.ecg.labels import STRIP_SECONDS
from fedwarden.tasks.ecg.record import UnusableRecord, open_record, read_strips
from fedwarden.tasks.ecg.task import Ecg
from fedwarden.tasks.models import build_model, logits


@dataclass(frozen=True)
class LabelledStrip:
    start: int
    """In seconds."""
    label: str | None
    """None for a strip with a gap or a flat line."""
    probability: float | None


@dataclass(frozen=True)
class Prediction:
    record: str
    lead: str
    synthetic: bool
    """Whether the model was trained on synthetic ECG."""
    strips: list[LabelledStrip]
    format: int = 1


def predict_record(run: Path, record: Path, task_spec: str | None = None) -> Prediction:
    summary = RunFolder(run).summary()
    task = _ecg_task(task_spec or _built_in(summary.task, run))
    model = _trained_model(task, run / "model.pt")
    header = _header_of(record)
    strips: list[LabelledStrip] = []
    try:
        opened = open_record(header)
        for block in read_strips(opened, task.rate):
            scores = torch.from_numpy(logits(task, model, np.nan_to_num(block))).softmax(1).numpy()
            for gap, chances in zip(np.isnan(block[:, 0]), scores, strict=True):
                best = (
                    (None, None) if gap else (task.classes[chances.argmax()], round(float(chances.max()), 4))
                )
                strips.append(LabelledStrip(len(strips) * STRIP_SECONDS, *best))
    except UnusableRecord as error:
        raise FedwardenError(f"{header}: {error}") from error
    return Prediction(header.stem, opened.lead, summary.synthetic, strips)


def _built_in(named: str | None, run: Path) -> str:
    """A run's folder may come from anyone, so its word alone never imports code."""
    if named is None:
        raise FedwardenError(f"{run} does not name its task: give it with --task")
    if named not in BUILT_IN:
        raise FedwardenError(
            f"{run} names the task {named!r:.200}: if you trust that code, give it with --task"
        )
    return named


def _ecg_task(spec: str) -> Ecg:
    task = load_task(spec)
    if not isinstance(task, Ecg):
        raise FedwardenError(f"task {spec!r} does not read ECG records; load its model.pt with torch.load")
    return task


def _trained_model(task: Ecg, path: Path) -> torch.nn.Module:
    if not path.is_file():
        raise FedwardenError(f"{path} does not exist: the run has saved no model")
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch has no one type for a damaged file
        raise FedwardenError(f"{path} is damaged, or holds more than weights") from error
    model = build_model(task)
    try:
        model.load_state_dict(weights)
    except (RuntimeError, TypeError, AttributeError) as error:
        raise FedwardenError(f"{path} does not fit the model of {type(task).__name__}") from error
    if not all(value.isfinite().all() for value in model.state_dict().values()):
        raise FedwardenError(f"{path} holds weights that are not finite")
    return model


def _header_of(record: Path) -> Path:
    """A record may be given by its name or by any of its files."""
    for header in (Path(f"{record}.hea"), record.parent / f"{record.stem}.hea"):
        if header.is_file():
            return header.absolute()
    raise FedwardenError(f"{record} is not a WFDB record: there is no {header}")
