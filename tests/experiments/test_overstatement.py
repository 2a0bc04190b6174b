import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu
from typer import Typer
from typer.testing import CliRunner

from fedwarden.cli.bench_overstatement import register
from fedwarden.errors import FedwardenError
from fedwarden.experiments.overstatement.bench import run_experiment
from fedwarden.experiments.overstatement.grid import Run, plan
from fedwarden.experiments.overstatement.tables import auc, run_row
from fedwarden.experiments.overstatement.watching import choose_attackers, watch
from fedwarden.tasks.ecg.synthetic import write_synthetic


def run(**fields):
    usual = {"profile": "cpu", "study": "all-sizes", "dataset": "ecg", "rounds": 20, "epochs": 1, "seed": 100}
    return Run(**usual | fields)


@given(st.lists(st.integers(0, 5), min_size=4, max_size=20))
def test_auc_is_the_mann_whitney_statistic(scores):
    assert auc(scores, [0, 1]) == pytest.approx(
        mannwhitneyu(scores[:2], scores[2:]).statistic / (2 * len(scores) - 4)
    )


def test_the_plan_holds_the_papers_grid_on_seeds_that_a_filter_keeps():
    runs = plan("paper", repeats=2)
    assert len({one.seed for one in runs}) == len(runs) and min(one.seed for one in runs) == 100
    papers = plan("paper", ["smallest"])
    assert len(papers) == 40 and set(papers) <= set(runs)
    assert {(one.clients, one.attackers) for one in papers} == {(20, 1), (20, 4), (50, 2), (50, 10)}
    assert {(one.task, one.rounds, one.epochs) for one in papers} == {
        ("cifar10", 50, 5),
        ("shakespeare", 50, 5),
    }


def test_the_epochs_of_a_profile_can_be_changed(tmp_path):
    write_synthetic(tmp_path / "mitdb", 0, 10)
    runs = (plan("cpu", ["on-top ecg simple M=10"], rounds=1, epochs=count)[0] for count in (None, 1, 2))
    usual, one, two = (watch(tmp_path, each) for each in runs)
    assert usual == one != two


def test_mistakes_are_named_before_any_training(tmp_path):
    with pytest.raises(FedwardenError, match=r"no run matches 'cifar'; the words are: .* cifar10"):
        plan("cpu", ["cifar"])
    with pytest.raises(FedwardenError, match="mitbih"):
        run_experiment([run()], tmp_path, tmp_path, None)


@pytest.mark.parametrize(("study", "chosen"), [("smallest", [1, 5]), ("median", [0, 3])])
def test_attackers_are_placed_by_size(study, chosen):
    assert choose_attackers(run(study=study, clients=6, attackers=2), [30, 10, 60, 40, 50, 20]) == chosen


def test_a_row_by_hand():
    result = {
        "attackers": [0],
        "true": [10, 90, 100],
        "reported": [100, 90, 100],
        "estimated": [30, 70, 80],
        "flagged": [True, False, True],
        "ever_flagged": [0, 1, 2],
        "scores": [{"audit": [0, 1, 2]}] * 10 + [{"audit": [3, 1, 2]}] * 5 + [{"audit": [1.5, 1, 2]}] * 5,
        "test_error": 0.5,
    }
    row = run_row(run(clients=3, attackers=1), result)
    assert (row["audit"], row["foolsgold"], row["honest_flagged"]) == (0.75, 0.5, 2)
    assert (row["worst_reward_gain"], row["attackers_within_twice"]) == (pytest.approx(3), 0)


def test_the_command_writes_results_and_resumes(tmp_path):
    write_synthetic(tmp_path / "mitdb", 0, 10)
    app = Typer()
    register(app)
    words = ["--data", str(tmp_path), "--out", str(tmp_path / "out"), "--rounds", "4"]
    words += ["--only", "on-top ecg simple M=10"]
    first = CliRunner().invoke(app, words, catch_exceptions=False)
    assert "| on-top ecg simple M=10 | 1.00 |" in first.stdout
    (kept,) = (tmp_path / "out/runs").iterdir()
    written = kept.stat().st_mtime_ns
    result = json.loads(kept.read_text())["result"]
    assert sorted(np.divide(result["reported"], result["true"])) == [1, 1, 1, 1, 10]
    assert len(result["scores"][-1]) == 5
    assert CliRunner().invoke(app, words).stdout == first.stdout
    assert kept.stat().st_mtime_ns == written
    assert len(list(csv.DictReader((tmp_path / "out/runs.csv").read_text().splitlines()))) == 1
    assert (tmp_path / "out/auc-on-top.png").read_bytes().startswith(b"\x89PNG")


def test_on_real_images_the_audit_finds_every_tenfold_augmenter(real_data):
    result = watch(real_data, run(dataset="cifar10", method="augment", factor=10, rounds=4))
    assert auc(result["scores"][-1]["audit"], result["attackers"]) == 1
