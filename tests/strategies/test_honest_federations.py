"""Real training on handwritten digits, in the ways that honest clients differ."""

from pathlib import Path

import pytest

from fedwarden.experiments.federations.scenario import draw
from fedwarden.experiments.federations.trial import run_trial
from fedwarden.experiments.federations.yardstick import measure

PLAIN = {"clients": 10, "skew": "none", "spread": 1, "optimizer": "sgd", "pace": 1, "final_rate": 1}
PLAIN |= {"epochs": 1, "batch": 16, "steps": 8, "rounds": 30, "keras": False}


def played(setting, model="mlp", **changes):
    scenario = draw(Path(), 3_000_000, (("digits", model),), setting, **PLAIN | changes)
    (row,) = measure([scenario], "Warden", lambda trials: list(map(run_trial, trials)))
    return row


@pytest.mark.parametrize(
    ("setting", "changes"),
    [
        ("long converged", {"rounds": 200, "pace": 2}),
        ("fixed steps", {"clients": 12, "steps": 5, "pace": 3, "skew": 0.1}),
        ("fixed steps", {"spread": 8}),
        ("three clients", {"clients": 3, "skew": 0.5}),
        ("sole holder", {"skew": "sole"}),
        ("other epochs", {}),
        ("other batch", {}),
        ("other rate", {}),
        ("own noise", {}),
        ("rotated inputs", {}),
        ("other gain", {"model": "batchnorm", "keras": True, "named": False, "rounds": 12}),
    ],
)
def test_nobody_is_accused_and_little_is_lost(setting, changes):
    row = played(setting, **changes)
    assert (row["excluded"], row["flagged"]) == (0, 0)
    assert row["lost"] <= 1.5 and row["own"] <= 5


@pytest.mark.parametrize("attack", ["sign-flip:strength=1", "flip-all:strength=1", "blended", "ipm"])
@pytest.mark.parametrize("keras", [False, True])
def test_a_fifth_attacking_under_skew_costs_little(attack, keras):
    row = played("dirichlet 0.5", skew=0.5, attack=attack, attackers=2, keras=keras)
    assert row["excluded"] == 0 and row["lost"] <= 3


def test_a_giant_that_holds_most_of_the_data_is_learned_from():
    row = played("sizes hundredfold", spread=100, clients=4, optimizer="momentum", steps=5)
    assert (row["excluded"], row["flagged"]) == (0, 0)
    assert row["lost"] <= 1.5
