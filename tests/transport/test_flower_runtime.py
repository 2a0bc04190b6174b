import json
import os
import shutil
import ssl
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import httpx
import pytest
from rogue_client_app import FORGERS_SIZE
from typer.testing import CliRunner

from fedwarden.cli.main import app
from fedwarden.errors import FedwardenError
from fedwarden.run_folder import RunFolder
from fedwarden.server.flower_gate import MAX_REQUEST_BYTES
from fedwarden.server.flower_local import CONNECTION, free_port, local_link
from fedwarden.server.flower_run import flower_environment
from fedwarden.settings import SIMULATION, Cast, CoordinatorSettings
from fedwarden.settings_sources import keys_of
from fedwarden.tasks.ecg.synthetic import write_synthetic

ROOT = Path(__file__).parents[2]
FEDWARDEN = [sys.executable, "-c", "from fedwarden.cli.main import main; main()"]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    write_synthetic(folder := tmp_path_factory.mktemp("records"), seed=0, subjects=6)
    return folder


@pytest.fixture(scope="module")
def link():
    """A real SuperLink under TLS and node authentication, with the gate on `link.gate`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
        with local_link() as link:
            link.gate = free_port()
            addresses = f"--listen=127.0.0.1:{link.gate}", f"--superlink=127.0.0.1:{link.port}"
            link.start(
                "gate", *FEDWARDEN, "flower", "gate", str(link.folder), *addresses, listens_on=link.gate
            )
            yield link


def post(link, port, path, body=b""):
    trust = ssl.create_default_context(cafile=link.folder / "authority.crt")
    with httpx.Client(verify=trust, trust_env=False, timeout=60) as client:
        headers = {"content-type": "application/protobuf"}
        url, exact = f"https://127.0.0.1:{port}", {"target": path.encode()}
        return client.post(url, content=body, headers=headers, extensions=exact).status_code


def test_the_gate_shows_only_the_fleet_routes(link):
    assert post(link, link.port, "/v1/control/list-runs") == 200
    for path in (
        "/v1/control/list-runs",
        "/v1/runtime/acquire-task",
        "/v1/fleet/../control/list-runs",
        "/v1/fleet/%2e%2e%2fcontrol%2flist-runs",
        "/docs",
    ):
        assert post(link, link.gate, path) == 403
    assert post(link, link.gate, "/v1/fleet/pull-messages") == 401
    assert post(link, link.gate, "/v1/fleet/push-object", bytes(MAX_REQUEST_BYTES + 1)) == 413


def test_a_failed_run_exits_with_1_and_says_why(link):
    command = [*FEDWARDEN, "flower", "run", ROOT / "flower-app", CONNECTION, "-c", "rounds=0"]
    done = subprocess.run(command, env=link.environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert "finished:failed" in done.stderr and "rounds = 0" in done.stderr


def test_a_forged_sender_is_not_credited_and_an_unreadable_reply_ends_nothing(link, records, tmp_path):
    honest = link.add_node("honest", f'data="{records}" task="ecg-small"', link.gate)
    link.add_node("forger", f'pose-as="{honest}"', link.gate)
    link.add_node("garbler", "garbles=true", link.gate)
    config = {
        "task": "ecg-small",
        "rounds": 1,
        "hospitals": 3,
        "eval-data": str(records),
        "training.steps": 1,
    }

    link.run(
        "fedwarden.server.app:app", "rogue_client_app:app", config | {"out": str(tmp_path), "deadline": 240}
    )

    [record] = RunFolder(tmp_path).rounds()
    clients = {client.name: client for client in record.clients}
    assert clients["honest"].node_id == honest and clients["honest"].status == "used"
    assert clients["forger"].reported_size == FORGERS_SIZE != clients["honest"].reported_size
    assert "could not be read" in clients["garbler"].reason
    assert RunFolder(tmp_path).summary().finished


def test_the_ray_simulation_runs_the_same_apps(records, tmp_path):
    pytest.importorskip("ray")
    options = [
        "--clients=4",
        "--blended=0",
        "--task=ecg-small",
        "--rounds=1",
        "--set=training.steps=1",
        "--out=run",
    ]
    subprocess.run(
        [*FEDWARDEN, "flower", "simulate", "--data", records, *options], cwd=tmp_path, check=True, timeout=600
    )

    summary = RunFolder(tmp_path / "run").summary()
    assert summary.finished and summary.test_error is not None
    assert [bool(client.reported_size) for client in summary.clients] == [True] * 4


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run app local", "use `fedwarden flower simulate`"),
        ("run app other", r"no \[superlink.other\]"),
        ("simulate", "needs --data"),
        ("simulate --data . --out .", "cannot resume"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(tmp_path, monkeypatch, command, cause):
    (tmp_path / "config.toml").write_text('[superlink.local]\naddress = ":local:"')
    (tmp_path / "rounds.jsonl").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for starter in ("fedwarden.server.flower_run.run_to_end", "fedwarden.cli.flower_simulation.local_link"):
        monkeypatch.setattr(starter, lambda *_, **__: pytest.fail("Flower was started"))
    with pytest.raises(FedwardenError, match=cause):
        CliRunner().invoke(app, f"flower {command}", catch_exceptions=False)


@pytest.mark.parametrize("command", ["gate federation", "run app other"])
def test_an_older_flower_is_named(tmp_path, monkeypatch, command):
    (tmp_path / "config.toml").write_text('[superlink.other]\naddress = "127.0.0.1:1"')
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("fedwarden.server.flower_run.version", lambda _: "1.39.0")
    with pytest.raises(FedwardenError, match=r"needs Flower 1\.42, and 1\.39\.0 is installed"):
        CliRunner().invoke(app, f"flower {command}", catch_exceptions=False)


@pytest.mark.parametrize("folder", ["examples/numpy", "examples/pytorch", "flower-app"])
def test_no_app_has_a_superlink_fetch_anything(folder):
    assert not tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"].get("dependencies")


def test_the_bundle_carries_no_data_file(tmp_path):
    folder = shutil.copytree(ROOT / "flower-app", tmp_path / "flower-app")
    for name in ("patients.json", "notes.md", "site.yaml", "keys.toml", "script.py"):
        (folder / name).write_text("{}")
    environment = flower_environment() | {"FLWR_HOME": str(tmp_path / "home")}
    subprocess.run(["flwr", "build", "--app", folder], cwd=tmp_path, env=environment, check=True)

    [bundle] = tmp_path.glob("*.fab")
    assert set(zipfile.ZipFile(bundle).namelist()) == {"pyproject.toml", ".info/CONTENT"}


def test_the_app_declares_only_real_settings():
    declared = tomllib.loads((ROOT / "flower-app/pyproject.toml").read_text())["tool"]["flwr"]["app"][
        "config"
    ]
    keys = [f"{key}.{leaf}" if leaf else key for key, table in declared.items() for leaf in table or [""]]
    known = [*keys_of(CoordinatorSettings), *(SIMULATION + key for key in keys_of(Cast))]
    assert {key.replace("-", "_") for key in keys} <= set(known)


def test_the_compose_file_keeps_hospitals_from_the_superlink_and_from_each_others_files():
    if not shutil.which("docker") or subprocess.run(["docker", "compose", "version"]).returncode:
        pytest.skip("docker compose is not installed")
    command = ["docker", "compose", "-f", ROOT / "docker/flower-compose.yml", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command))["services"]

    assert "--host 127.0.0.1" in " ".join(services["superlink"]["command"])
    for name, service in services.items():
        assert not service.get("ports") and "--insecure" not in service["command"]
        assert shutil.which(service["command"][0], path=flower_environment()["PATH"])
        if name.startswith("hospital"):
            assert "network_mode" not in service
            assert [volume["source"] for volume in service["volumes"]] == [name]
