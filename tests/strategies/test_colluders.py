"""Updates crafted from the honest ones, and minorities large enough to bend the median."""

import numpy as np
import pytest
from toy_federation import Bowl, Run

from fedwarden import Referee
from fedwarden.experiments.collusion import alie, ipm, min_max
from fedwarden.experiments.trial import Setting, Trial, run_trial

SHAPE = (24, 40)


def first_round(steps):
    """Who is held back or cut to under half in one round. `steps` are the updates of a hidden layer."""
    sent = {"hidden": np.zeros(SHAPE), "last": np.zeros((2, 24))}
    replies = {client: ({**sent, "hidden": step.reshape(SHAPE)}, 100) for client, step in enumerate(steps)}
    ruling = Referee(seed=0).judge(1, sent, replies)
    return [ruling.shares.get(client, 0) * ruling.sizes.get(client, 0) < 50 for client in replies]


def honest_steps(count):
    rng = np.random.default_rng(count)
    return rng.normal(size=960) + rng.normal(size=(count, 960))


@pytest.mark.parametrize(("honest", "attackers"), [(4, 1), (3, 2), (6, 4), (19, 1)])
@pytest.mark.parametrize("craft", [lambda *known: alie(*known, least_z=1.3), min_max])
def test_a_push_to_one_side_is_stopped_in_the_first_round(craft, honest, attackers):
    steps = honest_steps(honest)
    steps = [*steps, *[craft(steps, attackers)] * attackers]
    assert first_round(steps) == [False] * honest + [True] * attackers


def test_going_further_is_no_tilt_where_training_moves_all_weights_one_way():
    steps = np.array([1, 1, 1, 1, 1.1])[:, None] + np.random.default_rng(0).normal(0, 0.09, (5, 960))
    assert not any(first_round(steps))


def colluding(craft, honest, attackers):
    def attack(round, sent, replies):
        steps = np.stack([replies[client]["w"] - sent["w"] for client in range(honest)])
        return {"w": (sent["w"] + craft(steps, attackers)).astype(np.float32)}

    return dict.fromkeys(range(honest, honest + attackers), attack)


def unlike_hospitals(count):
    return Bowl([100] * count, 100, (2000,), apart=1, noise=0.2)


def test_an_inverted_echo_is_found():
    attacks = colluding(lambda steps, count: min_max(steps, count, by_sign=True), 4, 1)
    run = Run(unlike_hospitals(5), attacks).play(14)
    assert run.excluded == {4}


def test_two_of_five_who_reverse_the_mean_are_excluded_and_no_other():
    run = Run(unlike_hospitals(5), colluding(ipm, 3, 2)).play(8)
    assert {entry.node_id for r in run.records for entry in r.clients if entry.status != "used"} == {3, 4}
    assert run.excluded == {3, 4}


def test_colluders_beside_one_honest_client_do_not_make_a_faction_of_the_rest():
    steps = np.random.default_rng(0).normal(size=(4, 960))
    assert not any(first_round([*steps, *[0.8 * steps[3]] * 3])[:4])


@pytest.mark.parametrize(("attack", "rounds"), [("ipm", 5), ("blended", 16)])
def test_colluders_do_not_get_honest_hospitals_flagged(real_data, attack, rounds):
    setting = Setting(data=real_data / "mitdb", spread=3, attackers=2, rounds=rounds)
    result = run_trial(Trial(setting=setting, attack=attack, defence="Warden", seed=1))
    assert [client[-1] for client in result["excluded"]] == [False] * 3 + [True] * 2
    assert not set(result["flagged"]) & {0, 1, 2}
