import numpy as np
import pytest
from typer import Typer
from typer.testing import CliRunner

from fedwarden.cli.bench_fit_audit import register
from fedwarden.errors import FedwardenError
from fedwarden.experiments.audit_fit import fitting
from fedwarden.experiments.audit_fit.recording import Draw, draws, record
from fedwarden.state_file import load_state, save_state
from fedwarden.strategies.detectors.size_audit.reader import CLEAR, read


@pytest.fixture(scope="module")
def rows():
    synthetic = [draw for draw in draws(70) if draw.kind == "points"]
    return fitting.tabulate([record(None, draw) for draw in synthetic])


def test_a_draw_is_recorded_alike_every_time():
    draw = Draw(seed=20_002, series="forged")
    assert record(None, draw) == record(None, draw)


def test_a_fitted_reader_is_calibrated_and_survives_its_file(rows, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_STEPS", 150)
    reader, scores, _ = fitting.fit(rows)
    honest = rows.log_factors == 0
    assert np.median(scores[honest]) == pytest.approx(0, abs=1e-4)
    assert 0 < np.mean(scores[honest] > CLEAR) < 0.01 < np.mean(scores[~honest] > CLEAR)
    save_state(tmp_path / "reader.zip", reader)
    by_network = read(rows.inputs, load_state(tmp_path / "reader.zip"))[0]
    assert by_network[rows.folds, np.arange(len(scores))] == pytest.approx(scores, abs=1e-3)


def test_the_shipped_reader_fits_the_inputs_of_this_release(rows):
    scores = read(rows.inputs)[0].mean(axis=0)
    assert np.mean(scores[rows.log_factors == 0] > CLEAR) < 0.02
    assert np.mean(scores[rows.log_factors > 2] > CLEAR) > 0.6


def test_missing_data_is_named_before_any_training(tmp_path):
    app = Typer()
    register(app)
    with pytest.raises(FedwardenError, match="cifar10"):
        CliRunner().invoke(app, ["--data", str(tmp_path), "--out", str(tmp_path)], catch_exceptions=False)
