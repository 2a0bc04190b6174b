"""How good the model is: on the server's own data, or by the hospitals' word."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message
from pydantic import BaseModel

from fedwarden.errors import FedwardenError
from fedwarden.instruction import CONFUSION, METRICS
from fedwarden.metrics import error_rate, macro_f1
from fedwarden.strategies.flower.replies import views
from fedwarden.strategies.updates import Arrays
from fedwarden.tasks.base import Task
from fedwarden.tasks.models import build_model, confusion, set_weights
from fedwarden.tasks.shares import load_data

_LARGEST_COUNT = 10**12
_MOST_OVER_MEDIAN = 3


class Evaluation(BaseModel):
    test_error: float
    macro_f1: float
    confusion: list[list[int]]


class OwnData:
    """The held-out part of the server's data. The rest may be what the hospitals train on."""

    def __init__(self, task: Task, data: Path) -> None:
        self._task, self._model = task, build_model(task)
        self._examples = load_data(task, data).test
        if not len(self._examples):
            raise FedwardenError(f"eval_data: {data} holds no held-out examples")
        self._latest: tuple[Arrays, Evaluation] | None = None

    def digest(self) -> str:
        digest = hashlib.sha256(self._examples.y.tobytes())
        digest.update(self._examples.x.tobytes())
        return f"{len(self._examples)} examples ({digest.hexdigest()[:12]})"

    def evaluate(self, model: Arrays) -> Evaluation:
        # Quality Inference asks again about the model that the previous round ended with.
        if not (self._latest and all(np.array_equal(model[key], self._latest[0][key]) for key in model)):
            set_weights(self._model, dict(model))
            counts = confusion(self._task, self._model, self._examples)
            figures = Evaluation(
                test_error=error_rate(counts), macro_f1=macro_f1(counts), confusion=counts.tolist()
            )
            self._latest = model, figures
        return self._latest[1]

    def accuracy(self, arrays: ArrayRecord) -> float:
        return 1 - self.evaluate(views(arrays)).test_error


def from_hospitals(replies: Mapping[str, Message], classes: int) -> tuple[Evaluation | None, list[str]]:
    """The median of the hospitals' figures, and notes for the record.

    With three or more, one false report cannot move a median out of the honest hospitals' range.
    In the pooled matrix none counts for more than three times the median hospital.
    """
    read = {name: _counts(reply, classes) for name, reply in replies.items()}
    notes = [f"The evaluation from {name} is unusable." for name, counts in read.items() if counts is None]
    matrices = [counts for counts in read.values() if counts is not None and counts.any()]
    if not matrices:
        return None, [*notes, "No hospital evaluated the model."]
    if len(matrices) < 3:
        notes.append("With under three hospitals evaluating, a false report would go unnoticed.")
    totals = sorted(counts.sum() for counts in matrices)
    most = _MOST_OVER_MEDIAN * totals[(len(totals) - 1) // 2]
    pooled = np.sum([counts * min(1, most / counts.sum()) for counts in matrices], axis=0)
    evaluation = Evaluation(
        test_error=float(np.median([error_rate(counts) for counts in matrices])),
        macro_f1=float(np.median([macro_f1(counts) for counts in matrices])),
        confusion=np.rint(pooled).astype(int).tolist(),
    )
    return evaluation, notes


def _counts(reply: Message, classes: int) -> np.ndarray | None:
    metrics = None if reply.has_error() else reply.content.metric_records.get(METRICS)
    cells = metrics.get(CONFUSION) if metrics else None
    if not isinstance(cells, list) or len(cells) != classes**2:
        return None
    if not all(isinstance(cell, int) and 0 <= cell <= _LARGEST_COUNT for cell in cells):
        return None
    return np.array(cells, np.float64).reshape(classes, classes)
