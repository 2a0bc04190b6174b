"""What the server makes of the hospitals' evaluations."""

import numpy as np
import pytest
import torch
from flwr.app import Message, MetricRecord, RecordDict

from fedwarden.flower_internals import allow_instructions
from fedwarden.server.evaluation import by_hospitals
from fedwarden.tasks.base import UNKNOWN, Examples, Task
from fedwarden.tasks.scoring import score
from fedwarden.tasks.tally import take_tally


class Given(Task):
    """Its inputs are the logits."""

    classes = ("a", "b", "c")
    load = None

    def model(self):
        model = torch.nn.Linear(3, 3, bias=False)
        torch.nn.init.eye_(model.weight)
        return model


class Grouped(Given):
    groups = {"a or b": ("a", "b"), "c": ("c",)}  # noqa: RUF012


class Several(Given):
    multi_label = True


def tally(task, x, y, patient):
    return take_tally(task, task.model(), Examples(np.array(x, np.float32), np.array(y), np.array(patient)))


def hospital(task, seed, skill, size=200):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=(size, 3)) if task.multi_label else rng.integers(3, size=size)
    x = skill * (y if task.multi_label else np.eye(3)[y]) + rng.normal(size=(size, 3))
    return tally(task, x, y, np.arange(size) // 2)


def pooled(task, tallies):
    allow_instructions()
    counts = [MetricRecord({key: value.ravel().tolist() for key, value in one.items()}) for one in tallies]
    replies = [Message(RecordDict({"metrics": one}), 1, "evaluate") for one in counts]
    return by_hospitals({f"h{number}": reply for number, reply in enumerate(replies)}, task)


def test_figures_by_class_and_by_group():
    said = [0, 1, 1, 2, 2, 0]
    figures = score(Grouped(), tally(Grouped(), 9 * np.eye(3)[said], [0, 0, 1, 2, 2, 2], [7, 7, 7, 8, 8, 9]))
    assert (figures.value, figures.baseline) == pytest.approx((4 / 6, 3 / 6))
    assert (figures.tested_on, figures.support, figures.patients) == ("new patients", 6, 3)
    by_class = [(one.patients, one.sensitivity, one.specificity) for one in figures.classes]
    assert by_class == [(1, 1 / 2, 3 / 4), (1, 1, 4 / 5), (2, 2 / 3, 1)]
    assert figures.untested == ["a", "b", "c"]
    assert figures.grouped.value == pytest.approx(5 / 6)


def test_an_unknown_label_is_no_negative_and_a_rare_diagnosis_stays_out_of_the_mean():
    y = np.zeros((20, 3), int)
    y[:6, 0], y[6:12, 0], y[:2, 1] = 1, UNKNOWN, 1
    x = np.where(y == 0, -2, 2) * [1, -1, 1]
    figures = score(Several(), tally(Several(), x, y, range(20)))
    assert [one.auroc for one in figures.classes] == [1, 0, None]
    assert (figures.value, figures.untested) == (1, ["b", "c"])


@pytest.mark.parametrize("task", [Grouped(), Several()], ids=["accuracy", "auroc"])
@pytest.mark.parametrize(("skill", "lie"), [(2, -9), (0.5, 9)])
@pytest.mark.parametrize("honest", [2, 5])
def test_a_hospital_apart_is_shown_but_does_not_swing_the_headline(task, skill, lie, honest):
    tallies = [hospital(task, seed, skill) for seed in range(honest)]
    truth = pooled(task, tallies)[0]
    told, notes = pooled(task, [*tallies, hospital(task, 9, lie, 5000)])
    spread = np.ptp([own.value for own in truth.figures.hospitals.values()])
    assert told.test_error == pytest.approx(truth.test_error, abs=spread + 0.005)
    assert told.figures.hospitals[f"h{honest}"].value == pytest.approx(float(lie > 0))
    assert any(f"h{honest} is far from" in note for note in notes)
    if task.groups:
        assert told.figures.grouped.value == pytest.approx(truth.figures.grouped.value, abs=0.03)


def test_hospitals_that_agree_get_their_pooled_figure():
    told, notes = pooled(Grouped(), [hospital(Grouped(), seed, 2) for seed in range(6)])
    assert 1 - told.test_error == pytest.approx(np.trace(told.confusion) / 1200, abs=0.005)
    assert (told.figures.patients, notes) == (600, [])


@pytest.mark.parametrize(
    "forged", [{"examples": [1]}, {"patients": [10**9]}, {"moments": [-1, 0, 0]}, {"scores": [1]}]
)
def test_counts_that_do_not_add_up_are_left_out(forged):
    tallies = [hospital(Several(), seed, 2) for seed in range(4)]
    tallies[3] |= {key: np.array(value) for key, value in forged.items()}
    told, notes = pooled(Several(), tallies)
    assert (told.figures.support, notes) == (600, ["The evaluation from h3 is unusable."])
