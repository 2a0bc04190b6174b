"""A model's results on test examples, as sums over patients. Nothing else of a test leaves a hospital."""

import numpy as np
import torch

from fedwarden.tasks.base import Examples, Task
from fedwarden.tasks.models import confusion_of, decide, logits

Tally = dict[str, np.ndarray]

CONFUSION, SCORES, EXAMPLES = "confusion", "scores", "examples"
PATIENTS, CLASS_PATIENTS, MOMENTS = "patients", "class-patients", "moments"
GROUPED = "grouped-"
_BINS = 200
_WIDEST_LOGIT = 15


def tally_shapes(task: Task, *, by_patient: bool) -> dict[str, tuple[int, ...]]:
    count = len(task.classes)
    shapes: dict[str, tuple[int, ...]]
    shapes = {SCORES: (count, 2, _BINS), EXAMPLES: (1,)} if task.multi_label else {CONFUSION: (count, count)}
    if by_patient:
        shapes |= {PATIENTS: (1,), CLASS_PATIENTS: (count,), MOMENTS: (3,)}
        if task.groups:
            shapes |= {GROUPED + CLASS_PATIENTS: (len(task.groups),), GROUPED + MOMENTS: (3,)}
    return shapes


def size_of(tally: Tally) -> float:
    return tally[EXAMPLES if EXAMPLES in tally else CONFUSION].sum().item()


def take_tally(task: Task, model: torch.nn.Module, examples: Examples) -> Tally:
    if not len(examples):
        shapes = tally_shapes(task, by_patient=examples.patient is not None)
        return {key: np.zeros(shape, np.int64) for key, shape in shapes.items()}
    scores, y, count = logits(task, model, examples.x), examples.y, len(task.classes)
    if task.multi_label:
        tally = {SCORES: _histograms(scores, y), EXAMPLES: np.array([len(y)])}
        has, right = y == 1, np.ones(len(y))
    else:
        said = decide(task, scores)
        tally = {CONFUSION: confusion_of(y, said, count)}
        if examples.patient is None:
            return tally
        has, right = np.eye(count, dtype=bool)[y], said == y
    if examples.patient is not None:
        known, patient = np.unique(examples.patient, return_inverse=True)
        tally |= {PATIENTS: np.array([len(known)])} | _by_patient(patient, has, right)
        if task.groups:
            members = task.members()
            group = members.argmax(1)
            found = _by_patient(patient, members[y], group[said] == group[y])
            tally |= {GROUPED + key: value for key, value in found.items()}
    return tally


def bin_of(logit: np.ndarray) -> np.ndarray:
    place = (
        (np.nan_to_num(logit, posinf=_WIDEST_LOGIT, neginf=-_WIDEST_LOGIT) / _WIDEST_LOGIT + 1) * _BINS / 2
    )
    return np.clip(place, 0, _BINS - 1).astype(int)


def _histograms(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    rows, classes = np.nonzero(y >= 0)
    counts = np.zeros((y.shape[1], 2, _BINS), np.int64)
    np.add.at(counts, (classes, y[rows, classes], bin_of(scores[rows, classes])), 1)
    return counts


def _by_patient(patient: np.ndarray, has: np.ndarray, right: np.ndarray) -> Tally:
    r, n = np.bincount(patient, right).astype(np.int64), np.bincount(patient)
    return {
        CLASS_PATIENTS: np.array([len(np.unique(patient[column])) for column in has.T]),
        MOMENTS: np.array([r @ r, r @ n, n @ n]),
    }
