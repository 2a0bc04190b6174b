"""How good the model is: on the server's own data, or by the hospitals' word."""

import hashlib
from collections.abc import Mapping
from math import prod
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message

from fedwarden.errors import FedwardenError
from fedwarden.figures import Evaluation, Figures
from fedwarden.instruction import METRICS
from fedwarden.metrics import macro_f1
from fedwarden.server.headline import limit_pull
from fedwarden.strategies.flower.replies import views
from fedwarden.strategies.updates import Arrays
from fedwarden.tasks.base import Task
from fedwarden.tasks.models import build_model, set_weights
from fedwarden.tasks.scoring import as_evaluation, pool, scaled, score
from fedwarden.tasks.shares import load_tests
from fedwarden.tasks.tally import CONFUSION, PATIENTS, SCORES, Tally, size_of, take_tally, tally_shapes

_LARGEST_COUNT = 10**15
_MOST_OVER_MEDIAN = 3
_MOST_CLASS_FIGURES = 500
"""Of all hospitals together, since the summary is written in every round."""


class OwnData:
    """The held-out part of the server's data. The rest may be what the hospitals train on."""

    def __init__(self, task: Task, data: Path) -> None:
        self._task, self._model = task, build_model(task)
        self._tests = {name: test for name, test in load_tests(task, data).items() if len(test)}
        if not self._tests:
            raise FedwardenError(f"eval_data: {data} holds no held-out examples")
        self._latest: tuple[Arrays, Evaluation] | None = None

    def digest(self) -> str:
        digest = hashlib.sha256()
        for test in self._tests.values():
            digest.update(test.y.tobytes())
            digest.update(test.x.tobytes())
        return f"{sum(map(len, self._tests.values()))} examples ({digest.hexdigest()[:12]})"

    def evaluate(self, model: Arrays) -> Evaluation:
        # Quality Inference asks again about the model that the previous round ended with.
        if not (self._latest and all(np.array_equal(model[key], self._latest[0][key]) for key in model)):
            set_weights(self._model, dict(model))
            tallies = {name: take_tally(self._task, self._model, test) for name, test in self._tests.items()}
            pooled = pool(list(tallies.values()))
            self._latest = model, as_evaluation(_with_hospitals(self._task, pooled, tallies), pooled)
        return self._latest[1]

    def accuracy(self, arrays: ArrayRecord) -> float:
        return self.evaluate(views(arrays)).figures.value or 0.0


def by_hospitals(replies: Mapping[str, Message], task: Task) -> tuple[Evaluation | None, list[str]]:
    """The hospitals' tallies pooled, and notes for the record.

    None counts for more than three times the median hospital, and with three or more, none moves the
    headline further than one of the others could.
    """
    by_patient = {name: _tally(reply, task, by_patient=True) for name, reply in replies.items()}
    plain = {name: _tally(reply, task, by_patient=False) for name, reply in replies.items()}
    read = by_patient if 2 * sum(map(bool, by_patient.values())) >= sum(map(bool, plain.values())) else plain
    notes = [f"The evaluation from {name} is unusable." for name, tally in read.items() if tally is None]
    tallies = {name: tally for name, tally in sorted(read.items()) if tally and size_of(tally)}
    if not tallies:
        return None, [*notes, "No hospital evaluated the model."]
    sizes = [size_of(tally) for tally in tallies.values()]
    most = _MOST_OVER_MEDIAN * sorted(sizes)[(len(sizes) - 1) // 2]
    capped = {name: scaled(tally, min(1, most / size_of(tally))) for name, tally in tallies.items()}
    pooled = pool(list(capped.values()))
    figures = _with_hospitals(task, pooled, tallies)
    if len(tallies) < 3:
        notes.append("With under three hospitals evaluating, a false report would go unnoticed.")
    else:
        for name in limit_pull(task, figures, capped):
            notes.append(
                f"The result at {name} is far from the others', and the headline gives it less weight."
            )
    evaluation = as_evaluation(figures, pooled)
    if CONFUSION in pooled:
        evaluation.macro_f1 = float(np.median([macro_f1(tally[CONFUSION]) for tally in tallies.values()]))
    return evaluation, notes


def _with_hospitals(task: Task, pooled: Tally, tallies: Mapping[str, Tally]) -> Figures:
    figures = score(task, pooled)
    figures.hospitals = {name: score(task, tally) for name, tally in tallies.items() if name}
    if not task.multi_label and len(tallies) * len(task.classes) > _MOST_CLASS_FIGURES:
        for own in figures.hospitals.values():
            own.classes = []
    return figures


def _tally(reply: Message, task: Task, *, by_patient: bool) -> Tally | None:
    metrics = None if reply.has_error() else reply.content.metric_records.get(METRICS)
    tally = {}
    for key, shape in tally_shapes(task, by_patient=by_patient).items():
        cells = metrics.get(key) if metrics else None
        if not isinstance(cells, list) or len(cells) != prod(shape):
            return None
        if not all(isinstance(cell, int) and 0 <= cell <= _LARGEST_COUNT for cell in cells):
            return None
        tally[key] = np.array(cells, np.float64).reshape(shape)
    return tally if _adds_up(tally) else None


def _adds_up(tally: Tally) -> bool:
    """No count may exceed the size, which is all that the cap on a hospital's weight looks at."""
    size = size_of(tally)
    if SCORES in tally and tally[SCORES].sum((1, 2)).max() > size:
        return False
    return all(tally[key].max() <= size for key in tally if key.endswith(PATIENTS))
