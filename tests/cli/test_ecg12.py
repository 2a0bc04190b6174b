"""Resting ECGs from a hospital's folder to a trained model and its figures."""

import json
import re

import numpy as np
import pytest
from resting_samples import write_dicom, write_wfdb
from run_kit import node, serve
from typer.testing import CliRunner

from fedwarden.behaviour_settings import BehaviourSettings, Kind
from fedwarden.cli.demo_stage import set_stage
from fedwarden.cli.main import app
from fedwarden.client.hospital import Hospital
from fedwarden.errors import FedwardenError
from fedwarden.server.local_grid import LocalGrid
from fedwarden.settings import DemoSettings
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.ecg12.synthetic import make_up
from fedwarden.tasks.models import get_weights
from fedwarden.tasks.shares import load_data, load_tests

TASK = "ecg12:NSR,AF,SB,STach,RBBB"


def fedwarden(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Two hospitals with WFDB headers, and one with DICOM files and a table that names its patients."""
    folder, rows = tmp_path_factory.mktemp("sites"), ["Datei;Patient;Diagnosis"]
    for number in range(180):
        signal, names = make_up(np.random.default_rng(number))
        if number < 120:
            place = folder / ("east", "west")[number % 2] / f"r{number}"
            write_wfdb(place, signal, [f"Dx: {','.join(names)}"], rate=100)
        else:
            write_dicom(
                folder / "St Jürgen" / f"doe{number}.dcm", signal, f"MRN{number}", "Doe^Jane", rate=100
            )
            rows.append(f"doe{number}.dcm;MRN{number};{', '.join(names)}")
    (folder / "St Jürgen" / "labels.csv").write_text("\r\n".join(rows), "utf-8-sig")
    return folder


@pytest.fixture(scope="module")
def run(sites, tmp_path_factory):
    out, sent = tmp_path_factory.mktemp("run"), []

    def overheard(answer):
        return lambda message: sent.append(answer(message)) or sent[-1]

    folders = dict(enumerate(sorted(sites.iterdir()), start=10))
    nodes = {number: overheard(node(task=TASK, data=str(folder))) for number, folder in folders.items()}
    serve(LocalGrid(nodes, {number: f"h{number}" for number in nodes}), out, task=TASK, rounds=12)
    assert not re.search(r"MRN\d{3}|doe\d{3}|Doe.Jane", repr([reply.content for reply in sent]))
    return out


def test_the_run_shows_new_patients_by_diagnosis_and_hospital(run):
    summary = json.loads((run / "summary.json").read_text())
    figures = summary["figures"]
    assert (figures["measure"], figures["tested_on"]) == ("mean AUROC", "new patients")
    assert figures["interval"][0] < figures["value"] == pytest.approx(1 - summary["test_error"])
    assert figures["value"] > 0.9
    assert list(figures["hospitals"]) == ["h10", "h11", "h12"]
    assert "AUROC by diagnosis and hospital" in (run / "report.html").read_text()


def test_predict_gives_a_line_for_each_record(run, sites):
    folder = sites / "St Jürgen"
    lines = [json.loads(line) for line in fedwarden("predict", run, folder, "--json").stdout.splitlines()]
    assert [line["record"] for line in lines] == [f"doe{number}" for number in range(120, 180)]
    fibrillating = np.array(["AF" in make_up(np.random.default_rng(number))[1] for number in range(120, 180)])
    chances = np.array([line["diagnoses"]["164889003"] for line in lines])
    assert np.median(chances[fibrillating]) > chances[~fibrillating].max()
    assert (
        json.loads(fedwarden("predict", run / "model.pt", folder / "doe120.dcm", "--json").stdout) == lines[0]
    )


def test_evaluate_agrees_with_the_run_and_compares_with_training_alone(run, sites, tmp_path):
    found = json.loads(
        fedwarden("evaluate", run, sites / "east", "--tuned", tmp_path / "own", "--json").stdout
    )
    assert found["held_out"] == json.loads((run / "summary.json").read_text())["figures"]["hospitals"]["h11"]
    assert (found["all"]["support"], found["all"]["tested_on"]) == (60, "all its records")
    assert found["alone"]["support"] == found["tuned"]["support"] == found["held_out"]["support"]
    again = fedwarden("evaluate", tmp_path / "own", sites / "east", "--json").stdout
    assert json.loads(again)["held_out"] == found["tuned"]
    assert "only the held-out part counts" in fedwarden("evaluate", run, sites / "east").stdout
    with pytest.raises(FedwardenError, match="in use"):
        fedwarden("evaluate", run, sites / "east", "--tuned", run)


def test_a_vendors_xml_says_what_to_export(run, tmp_path):
    (tmp_path / "muse.xml").write_text("<RestingECG/>")
    with pytest.raises(FedwardenError, match="as a DICOM waveform, EDF or WFDB"):
        fedwarden("predict", run, tmp_path / "muse.xml")


def test_sites_are_honest_hospitals_and_an_attacker_gets_no_test_patient(sites, tmp_path):
    assert len(DemoSettings(sites=sites).behaviours()) == 3
    stage = set_stage(DemoSettings(task=TASK, sites=sites, blended=1), tmp_path, tmp_path / "test.share")
    kinds = {name: site.behaviour.kind for name, site in stage.sites.items()}
    assert kinds == {"St-Jurgen": "honest", "east": "honest", "west": "honest", "hospital-4": "blended"}
    task = load_task(TASK)
    trained = {
        patient for site in stage.sites.values() for patient in load_data(task, site.data).train.patient
    }
    tested = {patient for test in load_tests(task, stage.test_set).values() for patient in test.patient}
    assert (len(trained | tested), trained & tested) == (180, set())


def test_every_behaviour_works_on_several_diagnoses(sites):
    task = load_task(TASK)
    examples, replies = task.load(sites / "east").train, set()
    for kind in (
        *(kind for kind in Kind.__args__ if kind not in ("overstating", "blended", "sleeper", "on-off")),
        "overstating:method=augment:factor=2",
    ):
        hospital = Hospital(task, examples, BehaviourSettings.model_validate(kind), identity=0)
        reply, _ = hospital.update(get_weights(hospital.model), task.training, round=1, seed=0)
        assert all(np.isfinite(array).all() for array in reply.values())
        replies.add(reply["printed.weight"].tobytes())
    assert len(replies) == 11
