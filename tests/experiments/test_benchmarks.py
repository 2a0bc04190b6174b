import json
import subprocess

import numpy as np
import pytest

from fedwarden import FedwardenError
from fedwarden.experiments.attacks import ATTACKS
from fedwarden.experiments.collusion import alie, ipm, min_max
from fedwarden.experiments.defences import Cell, measure, plan
from fedwarden.experiments.injection import lemma
from fedwarden.experiments.plots import plot_excess
from fedwarden.experiments.trial import Setting, Trial, run_trial

HONEST = np.random.default_rng(0).normal(1, 1, (4, 50))


def test_the_crafted_updates_meet_their_definitions():
    np.testing.assert_allclose((alie(HONEST, 1) - HONEST.mean(0)) / HONEST.std(0, ddof=1), 2.5)
    assert np.vstack([HONEST, ipm(HONEST, 1)]).mean(0) @ HONEST.mean(0) < 0
    diameter = np.linalg.norm(HONEST[:, None] - HONEST, axis=2).max()
    for by_sign in (False, True):
        assert np.linalg.norm(HONEST - min_max(HONEST, 1, by_sign), axis=1).max() == pytest.approx(diameter)


def test_the_lemma_holds_under_its_condition_and_fails_without():
    assert lemma(0.3, 0.7, intervals=100, runs=30)["settled"][70] == 1
    assert lemma(0.1, 0.3, intervals=100, runs=30)["settled"][70] == 0


def test_a_table_is_measured_once_and_resumes(real_data, tmp_path, capfd):
    setting = Setting(data=real_data / "mitdb", rounds=8)
    cells = [
        Cell("static", defence, setting, "static", defence) for defence in ("FedAvg", "FoolsGold", "Warden")
    ]
    undefended, _, guarded = figures = measure(cells, [100], tmp_path, workers=1)
    assert "Sampled" not in capfd.readouterr().err
    assert undefended["excess"] > 10
    assert abs(guarded["excess"]) < 1.5
    assert (guarded["attackers_excluded"], guarded["honest_excluded"]) == (1, 0)

    written = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert measure(cells, [100], tmp_path, workers=1) == figures
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == written
    plot_excess("test", figures, tmp_path / "table.png")
    assert (tmp_path / "table.png").read_bytes().startswith(b"\x89PNG")


def test_a_table_can_be_cut_to_some_defences(tmp_path):
    cells = plan("headline", tmp_path, tmp_path, 1, only=["Warden"])
    assert {cell.defence for cell in cells} == {"Warden"} and len(cells) == len(ATTACKS) + 1
    with pytest.raises(FedwardenError, match="no defence 'warden'; choose from FedAvg"):
        plan("headline", tmp_path, tmp_path, 1, only=["warden"])
    with pytest.raises(FedwardenError, match="no column for FedAvg"):
        plan("clean", tmp_path, tmp_path, 1, only=["FedAvg"])
    assert [cell.row for cell in plan("headline", tmp_path, tmp_path, 1, ["Warden"], ["ipm"])] == ["ipm"]
    with pytest.raises(FedwardenError, match="no row 'IPM'; choose from none, constant"):
        plan("headline", tmp_path, tmp_path, 1, ["Warden"], ["IPM"])


def test_the_insider_stays_just_inside(real_data):
    setting = Setting(data=real_data / "mitdb", rounds=5)
    result = run_trial(Trial(setting=setting, attack="insider", defence="Warden", seed=100))
    first, *later = result["suspicion"][-1]  # At first even all of its poison stays inside.
    assert first < 1 and all(0.85 < suspicion < 1 for suspicion in later)


def test_bench_speed_reports_every_strategy():
    command = ["fedwarden", "bench", "speed", "--clients=5", "--parameters=5000", "--rounds=2", "--json"]
    (row,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["results"]
    assert all(
        row[key] > 0 for key in ("Warden", "FedAvg", "FedMedian", "MultiKrum", "ByzFL TrMean", "peak_mb")
    )
