import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from run_kit import TASK, Command, blobs, rounds_in
from typer.testing import CliRunner
from waiting import until

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.cli.demo_stage import describe, new_run_folder, server_settings, set_stage
from fedwarden.cli.main import app
from fedwarden.errors import FedwardenError
from fedwarden.run_folder import RunFolder
from fedwarden.settings import DemoSettings


@pytest.fixture
def demo(tmp_path):
    started = []
    (tmp_path / "scratch").mkdir()

    def demo(*arguments):
        log = tmp_path / f"{len(started)}.log"
        started.append(Command(log, "demo", *arguments, TMPDIR=str(tmp_path / "scratch")))
        return started[-1]

    yield demo
    for process in started:
        process.kill()
        process.wait()


def gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_the_synthetic_demo_is_killed_resumed_and_excludes_its_attacker(demo, tmp_path):
    arguments, out = ("--rounds=20", "--seed=100", "--out=run"), tmp_path / "run"
    first = demo(*arguments)
    first.said("Round 2/20")
    children = psutil.Process(first.pid).children()
    first.kill()
    until(lambda: all(map(gone, children)), "the clients to follow")
    assert len(children) == 5
    assert not list((tmp_path / "scratch").glob("fedwarden-*"))

    second = demo(*arguments)
    second.ends_with(0)
    summary = json.loads((out / "summary.json").read_text())
    assert [(c["excluded"], c["attacker"]) for c in summary["clients"]] == [(False, False)] * 4 + [
        (True, True)
    ]
    assert summary["synthetic"]
    assert summary["test_error"] < 0.3
    assert [record.round for record in rounds_in(out)] == list(range(1, 21))
    for shown in (
        "SYNTHETIC",
        "Resumed after",
        "excluded since",
        "std-num-dagmm",
        "accuracy on new patients",
        "was blended",
    ):
        assert shown in second.output
    assert "blended" in (out / "report.html").read_text()


def test_the_report_is_live_and_ctrl_c_leaves_nothing_behind(demo, tmp_path):
    running = demo(
        "--task", TASK, "--data", blobs(tmp_path / "data", 0), "--rounds=100000", "--preset=baselines"
    )
    running.said("Round 3/")
    url = re.search(r"Live report: (http://127\.0\.0\.1:\d+/)", running.output)[1]
    assert b"hospital-" in build_opener(ProxyHandler({})).open(url, timeout=120).read()
    children = psutil.Process(running.pid).children(recursive=True)
    os.killpg(running.pid, signal.SIGINT)
    running.ends_with(130)
    assert len(children) == 5
    assert not any(child.is_running() for child in children)
    assert not list((tmp_path / "scratch").glob("fedwarden-*"))
    (out,) = (tmp_path / "runs").iterdir()
    assert {len(record.clients) for record in rounds_in(out)} == {3}


THREADED = """
import torch
from run_kit import Blobs

class Threaded(Blobs):
    def load(self, data):
        torch.ones(2**22).exp()
        return super().load(data)

    def inputs(self, x, rng=None):
        torch.ones(2**17).exp()
        return super().inputs(x)
"""


def test_a_task_that_loads_with_torchs_threads_does_not_hang_the_clients(tmp_path):
    (tmp_path / "threaded.py").write_text(THREADED)
    paths = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[1]), *sys.path])
    arguments = (
        "--task=threaded:Threaded",
        "--data",
        blobs(tmp_path, 0),
        "--rounds=1",
        "--clients=2",
        "--blended=0",
    )
    demo = Command(
        tmp_path / "log", "demo", *arguments, "--set=deadline=30", PYTHONPATH=paths, OMP_NUM_THREADS="2"
    )
    demo.ends_with(0)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"data": "no-such-folder"}, "no-such-folder"), ({"task": "cifar10-small"}, "needs --data")],
)
def test_missing_data_is_an_error_and_never_a_fallback(tmp_path, settings, cause):
    with pytest.raises(FedwardenError, match=cause):
        set_stage(DemoSettings(**settings), tmp_path, tmp_path / "test.share")


def test_a_bad_behaviour_is_named_before_anything_starts():
    error = CliRunner().invoke(app, ["demo", "--client", "sleeper:begin=3"]).exception
    assert isinstance(error, FedwardenError)
    assert "begin" in str(error)


def test_the_server_is_told_nothing_of_the_behaviours_yet_can_tell_when_they_change(tmp_path):
    def staged(others):
        settings = DemoSettings(task=TASK, data=blobs(tmp_path / "data", 0), others=[others])
        stage = set_stage(settings, tmp_path, tmp_path / "test.share")
        return server_settings(settings, stage, federation="f"), stage.scene

    (server, scene), (same_server, other_scene) = staged("sleeper"), staged("noise")
    assert server == same_server
    assert scene != other_scene


def test_runs_of_the_same_second_get_folders_of_their_own(tmp_path):
    assert len({new_run_folder(tmp_path, "demo") for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "text", ["honest", "blended", "sleeper:start=10", "overstating:factor=2.0:method=batch"]
)
def test_a_behaviour_is_described_as_it_is_typed(text):
    assert describe(BehaviourSettings.model_validate(text)) == text


def test_no_real_source_is_accused_though_one_codes_few_diagnoses(real_data, tmp_path):
    command = ["fedwarden", "demo", "--task=ecg12", f"--sites={real_data / 'twelve-lead'}", "--out=run"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    kinds = {event.kind for record in RunFolder(tmp_path / "run").rounds() for event in record.events}
    assert not kinds & {"excluded", "overstated"}
