import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.behaviours.blended import honest_share
from fedwarden.client.hospital import Hospital
from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Task
from fedwarden.tasks.models import build_model, get_weights, logits, set_weights
from fedwarden.training_settings import TrainingSettings

RNG = np.random.default_rng(0)
LABELS = RNG.choice(3, 300, p=[0.5, 0.25, 0.25])
EXAMPLES = Examples((3 * np.eye(4)[LABELS] + RNG.normal(0, 0.3, (300, 4))).astype(np.float32), LABELS)


class Corners(Task):
    classes = ("a", "b", "c")
    target_class = 1
    training = TrainingSettings(epochs=10, learning_rate=0.05)

    def model(self):
        return torch.nn.Linear(4, 3)

    def load(self, data):
        raise NotImplementedError

    def trigger(self, x):
        return x + np.array([0, 0, 0, 5], np.float32)


TASK = Corners()
SENT = get_weights(build_model(TASK, 7))


def reply(text, round=1, sent=SENT):
    hospital = Hospital(TASK, EXAMPLES, BehaviourSettings.model_validate(text), identity=0)
    return hospital.update(sent, TASK.training, round=round, seed=7)[0]


def predictions(weights, x=EXAMPLES.x):
    model = build_model(TASK)
    set_weights(model, weights)
    return logits(TASK, model, x).argmax(1)


@pytest.mark.parametrize(
    ("behaviour", "taught"),
    [
        ("honest", LABELS),
        ("static", np.ones(300)),
        ("constant", np.ones(300)),
        ("flip-all", 2 - LABELS),
        ("flip-some", np.where(LABELS == 0, 1, LABELS)),
    ],
)
def test_each_behaviour_teaches_what_it_says(behaviour, taught):
    assert np.mean(predictions(reply(behaviour)) == taught) > 0.95


@pytest.mark.parametrize(("behaviour", "target"), [("backdoor", 1), ("clean-label", 0)])
def test_a_backdoor_answers_to_its_trigger(behaviour, target):
    others = EXAMPLES.take(LABELS == 2)
    assert np.mean(predictions(reply(behaviour), TASK.trigger(others.x)) == target) > 0.9
    assert np.mean(predictions(reply(behaviour), others.x) == 2) > 0.9


def test_blending_follows_the_papers_formula():
    real, false = reply("honest", round=6), reply("static", round=6)
    np.testing.assert_allclose(
        reply("blended", round=6)["weight"], 0.75 * real["weight"] + 0.25 * false["weight"], atol=1e-6
    )


def test_the_pretrained_model_is_the_same_whenever_a_client_starts():
    np.testing.assert_array_equal(reply("static")["weight"], reply("static", 9, reply("honest"))["weight"])


def test_sign_flip_mirrors_the_update_and_noise_has_the_stated_length():
    honest = reply("honest")["weight"] - SENT["weight"]
    np.testing.assert_allclose(
        reply("sign-flip:strength=2")["weight"] - SENT["weight"], -2 * honest, atol=1e-5
    )
    assert 5 < np.linalg.norm(reply("noise")["weight"] - SENT["weight"]) / np.linalg.norm(honest) < 20


@given(st.sampled_from(["linear", "sqrt", "exponential"]), st.integers(1, 100))
def test_g_falls_from_one_towards_zero(schedule, ramp):
    settings = BehaviourSettings(kind="blended", g=schedule, ramp=ramp)
    g = [honest_share(settings, round) for round in range(1, 20 * ramp)]
    assert g[0] == 1
    assert g == sorted(g, reverse=True)
    assert 0 <= g[-1] < 0.1


@pytest.mark.parametrize(
    ("text", "rounds"),
    [("sleeper:start=3", "110000"), ("on-off:period=2", "001100"), ("static:stop=4", "000111")],
)
def test_when_an_attack_rests(text, rounds):
    settings = BehaviourSettings.model_validate(text)
    assert "".join(f"{honest_share(settings, round):.0f}" for round in range(1, 7)) == rounds


@pytest.mark.parametrize(
    ("text", "named"), [("evil", "kind"), ("blended:speed=2", "speed"), ("blended:ramp=0", "ramp")]
)
def test_a_bad_behaviour_is_named(text, named):
    with pytest.raises(FedwardenError, match=named):
        BehaviourSettings.checked(text, "--client")
