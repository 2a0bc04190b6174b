import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from fedwarden.experiments.federations import yardstick
from fedwarden.experiments.federations.federation import Federation, fedavg
from fedwarden.experiments.federations.scenario import FITTED, SETTINGS, UNSEEN, draw
from fedwarden.experiments.federations.trial import Trial, run_trial
from fedwarden.experiments.fitting.corpus import ON_WARDS
from fedwarden.experiments.fitting.judgement import fit_odds, set_bars
from fedwarden.experiments.fitting.rebuild import STAGES
from fedwarden.experiments.fitting.recording import HONEST, POISON, record
from fedwarden.strategies.judgement.odds import FITTED as SHIPPED
from fedwarden.strategies.judgement.odds import Odds

DIGITS = (("digits", "mlp"),)


def test_no_fit_meets_an_unseen_problem():
    drawn = (kind(Path(), seed) for stage in STAGES.values() for kind, _, _ in stage for seed in range(200))
    assert {(one.data, one.model) for one in drawn} == {*FITTED, *ON_WARDS}
    data, models = map(set, zip(*FITTED, *ON_WARDS, strict=True))
    assert all(one not in data or other not in models for one, other in UNSEEN)


@pytest.mark.parametrize("problem", sorted({*FITTED, *ON_WARDS, *UNSEEN}), ids="-".join)
def test_every_problem_trains_alike_in_both_layouts(problem, real_data):
    small = {"clients": 3, "rounds": 2, "steps": 3}
    torch, keras = (
        Federation(draw(real_data, 1, (problem,), "alike", keras=keras, named=not keras, **small))
        for keras in (False, True)
    )
    (*_, one), (*_, other) = torch.play(fedavg), keras.play(fedavg)
    for key, _ in torch.problem.network.named_parameters():
        np.testing.assert_allclose(one[key], other[key], atol=1e-6)
    assert any((one[key] != first).any() for key, first in torch.problem.first_weights.items())


def test_the_plan_meets_every_setting_and_attack():
    plan = yardstick.attacked(Path(), FITTED, 0, each=2)
    assert {one.setting for one in plan} == set(SETTINGS)
    assert {one.attack for one in plan} == set(yardstick.ATTACKS)


def test_an_attack_hurts_fedavg_and_not_a_robust_rule():
    scenario = draw(Path(), 1, DIGITS, "alike", clients=10, rounds=10, steps=8, attack="ipm", attackers=2)
    plain, robust = (run_trial(Trial(scenario=scenario, defence=name)) for name in ("FedAvg", "MultiKrum"))
    assert plain["errors"][0] > robust["errors"][0] + 20


def test_a_small_fit_finds_a_plain_attack_in_federations_that_it_did_not_meet():
    shipped = json.loads(SHIPPED.read_bytes())
    attack = {"clients": 5, "rounds": 6, "steps": 3, "attack": "sign-flip", "attackers": 1, "odd": "batch"}
    scenarios = [draw(Path(), seed, DIGITS, "alike", **attack) for seed in range(45)]
    played = [(one, record(one, shipped)) for one in scenarios]
    fitted = fit_odds(played[:40], shipped["readings"])
    fitted |= {"bars": set_bars(fitted, played[40:]), "provenance": {}}
    odds = Odds(fitted)
    assert odds.bars.usual < odds.bars.accuse
    recording = record(scenarios[-1], fitted)
    found = odds.trees(recording.inputs)
    assert found[recording.kinds == POISON].mean() > found[recording.kinds == HONEST].max()


def test_the_command_names_missing_data(tmp_path):
    command = ["fedwarden", "bench", "federations", "clean", "--problems=unseen", "--each=1", "--workers=1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "has no folder" in done.stderr and "Traceback" not in done.stderr
