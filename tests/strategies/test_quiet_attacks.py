"""Attacks on MIT-BIH whose updates are no longer than honest ones, or only slowly become so."""

import pytest

from fedwarden.experiments.trial import Setting, Trial, run_trial


@pytest.mark.parametrize(("attack", "rounds"), [("flip-all:g=linear", 20), ("backdoor:strength=1", 12)])
def test_the_attacker_ends_excluded_and_no_other_ever_is(real_data, attack, rounds):
    setting = Setting(data=real_data / "mitdb", spread=3, rounds=rounds)
    result = run_trial(Trial(setting=setting, attack=attack, defence="Warden", seed=1))
    *honest, attacker = result["excluded"]
    assert attacker[-1] and not any(map(any, honest))
    assert result["success"]["backdoor"] < 0.15


@pytest.mark.parametrize("attack", ["flip-all", "flip-all:strength=1"])
def test_a_label_flipper_that_is_the_largest_hospital_cannot_take_the_model(real_data, attack):
    setting = Setting(data=real_data / "mitdb", spread=3)
    assert run_trial(Trial(setting=setting, attack=attack, defence="Warden", seed=301))["error"] < 0.25
