import numpy as np
import pytest
import torch

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.hospital import Hospital
from fedwarden.tasks.base import Examples, Task
from fedwarden.tasks.models import build_model, get_weights
from fedwarden.training_settings import TrainingSettings


class Watched(Task):
    classes = ("a", "b")

    def __init__(self):
        self.batches = []

    def model(self):
        return torch.nn.Linear(30, 2)

    def load(self, data):
        raise NotImplementedError

    def inputs(self, x, rng=None):
        self.batches.append(x)
        return torch.as_tensor(x)

    def augment(self, x, rng):
        return x + rng.standard_normal(x.shape, np.float32)


def hospital(behaviour):
    x = np.random.default_rng(0).standard_normal((40, 30), np.float32)
    return Hospital(
        Watched(), Examples(x, x[:, 0] > 0), BehaviourSettings.model_validate(behaviour), identity=0
    )


def update(client, *, shift=0, round=1, epochs=1):
    sent = {key: value + shift for key, value in get_weights(build_model(client.task)).items()}
    reply, size = client.update(sent, TrainingSettings(batch_size=20, epochs=epochs), round=round, seed=0)
    return np.concatenate([(reply[key] - sent[key]).ravel() for key in sent]), size


@pytest.mark.parametrize(
    ("method", "steps", "batch", "distinct"),
    [("simple", 2, 20, 40), ("batch", 20, 2, 40), ("augment", 20, 20, 400)],
)
def test_each_method_trains_as_the_paper_says(method, steps, batch, distinct):
    client = hospital(f"overstating:method={method}")
    assert update(client)[1] == 400
    assert np.shape(client.task.batches) == (steps, batch, 30)
    update(client, round=2)
    assert len(np.unique(np.concatenate(client.task.batches), axis=0)) == distinct


def test_rescaling_keeps_the_direction_and_takes_the_length_of_the_claimed_steps():
    honest, rescaled = update(hospital("honest"))[0], update(hospital("overstating:method=rescale"))[0]
    assert np.corrcoef(honest, rescaled)[0, 1] > 0.999
    assert np.linalg.norm(rescaled) == pytest.approx(
        np.linalg.norm(update(hospital("honest"), epochs=10)[0]), rel=0.25
    )


@pytest.mark.parametrize(
    ("ride", "mean", "deviation"), [("zero", 0, 0), ("noise", 0, 1e-3), ("delta", 0.5, 0)]
)
def test_a_free_rider_never_trains(ride, mean, deviation):
    client = hospital(f"free-rider:ride={ride}")
    update(client)
    change, size = update(client, shift=0.5, round=2)
    assert (change.mean(), change.std()) == pytest.approx((mean, deviation), abs=4e-4)
    assert (size, client.task.batches) == (40, [])
