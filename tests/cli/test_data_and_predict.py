import json
import sys

import numpy as np
import pytest
import torch
from resting_samples import write_edf
from typer.testing import CliRunner
from wfdb_samples import heartbeat, write_record

from fedwarden.cli.main import app
from fedwarden.errors import FedwardenError
from fedwarden.records import RunSummary
from fedwarden.run_folder import RunFolder
from fedwarden.tasks.ecg.first_edition import FirstEcg
from fedwarden.tasks.ecg.task import SmallEcg


def fedwarden(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)])


def write_run(folder, **summary):
    """A run whose model always answers AFIB."""
    RunFolder(folder).write_summary(RunSummary(**{"task": "ecg-small"} | summary))
    model = SmallEcg().model()
    model.head[-1].bias.data[SmallEcg.classes.index("AFIB")] = 100
    torch.save(model.state_dict(), folder / "model.pt")
    return folder


def test_check_as_json(tmp_path):
    write_record(tmp_path / "ward" / "r", seconds=300)
    write_record(tmp_path / "bare", marks=None)
    found = json.loads(fedwarden("data", "check", tmp_path, "--json").stdout)
    assert found["labels"] == dict.fromkeys(SmallEcg.classes, 0) | {"NSR": 30}
    assert found["records"] == [
        {
            "record": "ward/r",
            "lead": "MLII",
            "rate": 360,
            "seconds": 300,
            "train": 30,
            "test": 0,
            "left_out": {},
        }
    ]
    assert found["skipped"] == [{"file": "bare.hea", "reason": "unlabelled: there is no bare.atr"}]


def test_check_shows_names_as_text(tmp_path):
    write_record(tmp_path / "[red]" / "r")
    (tmp_path / "\x1b[2Jnote").touch()
    shown = fedwarden("data", "check", tmp_path).stdout
    assert "[red]/r" in shown
    assert "Skipped  [2Jnote" in shown


def test_check_fails_when_nothing_is_usable_and_says_why(tmp_path):
    write_record(tmp_path / "r", marks=None)
    result = fedwarden("data", "check", tmp_path)
    assert isinstance(result.exception, FedwardenError)
    assert "r.hea: unlabelled" in result.stdout


@pytest.mark.parametrize("name", ["r", "r.hea", "r.dat"])
def test_predict_labels_every_strip_but_gaps(tmp_path, name):
    signal = heartbeat(35, 500)
    signal[6000] = np.nan
    write_record(tmp_path / "r", rate=500, channels={"ii": signal}, marks=None)
    found = json.loads(fedwarden("predict", write_run(tmp_path / "run"), tmp_path / name, "--json").stdout)
    assert [(strip["start"], strip["label"]) for strip in found["strips"]] == [
        (0, "AFIB"),
        (10, None),
        (20, "AFIB"),
    ]


def test_predict_reads_a_folder_of_any_format_and_names_what_it_skips(tmp_path):
    write_record(tmp_path / "ward/a", seconds=20, marks=None)
    write_record(tmp_path / "ward/short", seconds=5, marks=None)
    write_edf(tmp_path / "ward/b.edf")
    result = fedwarden("predict", write_run(tmp_path / "run"), tmp_path / "ward", "--json")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["record"], line["lead"], len(line["strips"])) for line in lines] == [
        ("a", "MLII", 2),
        ("b", "ECG II", 1),
    ]
    assert "short.hea: 5 s long" in result.stderr


def test_a_model_of_release_0_3_predicts_with_or_without_its_folder(tmp_path):
    model = FirstEcg().model()
    model.head[-1].bias.data[FirstEcg.classes.index("VT")] = 100
    (run := tmp_path / "run").mkdir()
    (run / "summary.json").write_text('{"format": 1, "task": "ecg"}')
    for file in (run / "model.pt", tmp_path / "kept.pt"):
        torch.save(model.state_dict(), file)
    record = write_record(tmp_path / "r")
    assert "VT" in fedwarden("predict", run, record).stdout
    assert "VT" in fedwarden("predict", tmp_path / "kept.pt", record, "--task=ecg").stdout


def test_predict_warns_of_a_synthetic_model(tmp_path):
    result = fedwarden("predict", write_run(tmp_path / "run", synthetic=True), write_record(tmp_path / "r"))
    assert result.stdout.splitlines()[-1].split() == ["0:00:50", "AFIB", "1.00"]
    assert "synthetic" in result.stderr


def test_only_the_user_can_have_a_task_imported(tmp_path, monkeypatch):
    (tmp_path / "ward_task.py").write_text("from fedwarden.tasks.ecg.task import SmallEcg as Mine")
    monkeypatch.syspath_prepend(tmp_path)
    arguments = ("predict", write_run(tmp_path / "run", task="ward_task:Mine"), write_record(tmp_path / "r"))
    assert "--task" in str(fedwarden(*arguments).exception)
    assert "ward_task" not in sys.modules
    assert "AFIB" in fedwarden(*arguments, "--task", "ward_task:Mine").stdout


def with_nan(path):
    torch.save({key: value * torch.nan for key, value in torch.load(path).items()}, path)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("run/model.pt", lambda path: path.unlink(), "saved no model"),
        ("run/model.pt", lambda path: path.write_bytes(path.read_bytes()[:500]), "damaged"),
        ("run/model.pt", lambda path: torch.save(SmallEcg().model(), path), "more than weights"),
        ("run/model.pt", lambda path: torch.save({}, path), "does not fit"),
        ("run/model.pt", with_nan, "not finite"),
        ("run", lambda path: write_run(path, task="cifar10"), "does not read ECG"),
        ("r.hea", lambda path: path.unlink(), "not a WFDB record"),
        ("r.dat", lambda path: path.write_bytes(b""), "r.dat is cut short"),
    ],
)
def test_predict_names_what_is_wrong(tmp_path, file, damage, message):
    arguments = ("predict", write_run(tmp_path / "run"), write_record(tmp_path / "r"))
    damage(tmp_path / file)
    error = fedwarden(*arguments).exception
    assert isinstance(error, FedwardenError)
    assert message in str(error)
