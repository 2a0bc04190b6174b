"""The real stack of docker-compose.yml, where there is an engine to run it."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, build_opener
from uuid import uuid4

import pytest
from run_kit import rounds_in
from waiting import until

from fedwarden.cli.demo_compose import services_for
from fedwarden.errors import FedwardenError
from fedwarden.settings import DemoSettings
from fedwarden.tasks.ecg12.synthetic import write_synthetic

REPOSITORY = Path(__file__).parents[2]
BUILD_AND_RUN_SECONDS = 1500


def docker(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, check=True).stdout.strip()


class Stack:
    def __init__(self, folder):
        self.project, self.runs, self.log = (
            f"fedwarden-test-{uuid4().hex[:8]}",
            folder / "runs",
            folder / "up.log",
        )
        self.compose = ["compose", "--project-directory", str(REPOSITORY), "--project-name", self.project]
        self.runs.mkdir()
        self.process = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def up(self, **settings):
        settings = {"task": "ecg-small", "compose_runs": self.runs, "report_port": self.port} | settings
        variables = {f"FEDWARDEN_{key.upper()}": str(value) for key, value in settings.items()}
        with self.log.open("w") as log:
            command = ["docker", *self.compose, "up"]
            self.process = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log)

    def containers(self, *filters):
        ids = docker(
            "ps", "-q", f"--filter=label=com.docker.compose.project={self.project}", *filters
        ).split()
        return (
            {c["Name"].removeprefix(f"/{self.project}-"): c for c in json.loads(docker("inspect", *ids))}
            if ids
            else {}
        )

    def await_round(self, condition):
        """Wait for a new round whose set of answering hospitals meets `condition`."""

        def rounds():
            return [record for out in self.runs.iterdir() for record in rounds_in(out)]

        def met():
            answers = ({c.name for c in r.clients if c.reported_size} for r in rounds()[seen:])
            assert self.process.poll() is None, self.log.read_text()
            return any(map(condition, answers))

        seen = len(rounds())
        until(met, "a round", BUILD_AND_RUN_SECONDS)


@pytest.fixture
def stack(tmp_path):
    if (
        not shutil.which("docker")
        or subprocess.run(["docker", "compose", "ls"], capture_output=True).returncode
    ):
        pytest.skip("no Docker engine with Compose")
    stack = Stack(tmp_path)
    yield stack
    if stack.process:
        stack.process.kill()
        stack.process.wait()
    docker(*stack.compose, "down", "--volumes", "--timeout=1")


def test_the_stack_outlasts_a_network_cut_and_ends_with_the_attacker_excluded(stack):
    if os.getuid() == 0:
        os.chown(stack.runs, 1234, 1234)
    stack.up(rounds=80, seed=100, deadline=10, compose_set="quorum=4")
    stack.await_round(lambda names: len(names) == 5)

    network = f"{stack.project}_federation"
    first, second = f"{stack.project}-honest-1", f"{stack.project}-honest-2"
    docker("network", "disconnect", network, first)
    stack.await_round(lambda names: len(names) == 4)
    docker("network", "disconnect", network, second)

    # Below its quorum the run stands still, so there is time to look around.
    until(lambda: stack.containers("--filter=health=healthy").keys() >= {"server-1", "honest-3"}, "health")
    containers = stack.containers()
    assert len(containers) == 6
    assert {container["Config"]["User"] for container in containers.values()} == {"10001:10001"}
    published = [
        b for c in containers.values() for bs in c["HostConfig"]["PortBindings"].values() for b in bs
    ]
    assert [binding["HostIp"] for binding in published] == ["127.0.0.1"]
    assert b"hospital-" in build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{stack.port}/").read()
    attacker = containers["blended-1"]["Id"]
    keys = docker(
        "exec", attacker, "find", "/home", "/seats", "/mailbox", "-name", "*.key", "-o", "-name", "*.share"
    )
    assert sorted(keys.split()) == [f"/home/fedwarden/hospital/hospital{end}" for end in ("-5.share", ".key")]
    with pytest.raises(subprocess.CalledProcessError):
        docker("exec", attacker, "bash", "-c", f": </dev/tcp/server/{stack.port}")

    docker("network", "connect", network, first)
    docker("network", "connect", network, second)
    out = finished(stack)
    assert not stack.containers()
    summary = json.loads((out / "summary.json").read_text())
    assert [(c["excluded"], c["attacker"]) for c in summary["clients"]] == [(False, False)] * 4 + [
        (True, True)
    ]
    assert sum(bool(client.reported_size) for client in rounds_in(out)[-1].clients) >= 4
    assert {path.stat().st_uid for path in (out, *out.iterdir())} == {stack.runs.stat().st_uid}


def finished(stack):
    assert stack.process.wait(BUILD_AND_RUN_SECONDS) == 0, stack.log.read_text()
    (out,) = stack.runs.iterdir()
    return out


def test_an_overstater_is_flagged_but_stays_in(stack):
    stack.up(rounds=8, seed=100, blended=0, overstating=1)
    clients = json.loads((finished(stack) / "summary.json").read_text())["clients"]
    assert sorted((c["overstated"], c["excluded"]) for c in clients) == [(False, False)] * 4 + [(True, False)]


def test_sites_of_resting_ecgs_with_all_three_baseline_detectors(stack, tmp_path):
    for site in range(5):
        write_synthetic(tmp_path / "sites" / f"st.{site}", site, patients=40)
    stack.up(rounds=8, seed=100, task="ecg12", sites=tmp_path / "sites", honest=5, preset="baselines")
    out = finished(stack)
    figures = json.loads((out / "summary.json").read_text())["figures"]
    assert list(figures["hospitals"]) == [f"st.{site}" for site in range(5)]
    scored = {name for r in rounds_in(out) for client in r.clients for name in client.scores}
    assert scored >= {"foolsgold", "quality-inference", "std-num-dagmm"}


def test_a_bare_up_fails_when_the_server_does_and_the_hospitals_leave(stack):
    stack.up(honest=0, blended=0, others="free-rider", compose_set="wait=0.001")
    assert stack.process.wait(BUILD_AND_RUN_SECONDS) != 0
    assert "the quorum is 1" in docker(*stack.compose, "logs", "server")
    until(lambda: not stack.containers(), "the hospital to leave")


def test_each_behaviour_gets_a_replica_of_its_service_or_the_missing_count_is_named(monkeypatch):
    for name, count in {"HONEST": 2, "BLENDED": 1, "OVERSTATING": 1, "COMPOSE_OTHERS": 2}.items():
        monkeypatch.setenv(f"FEDWARDEN_{name}", str(count))
    settings = DemoSettings(honest=2, overstating=1, others=["blended", "free-rider"])
    assert sorted(services_for(settings)) == [
        "blended",
        "honest",
        "honest",
        "others",
        "others",
        "overstating",
    ]
    with pytest.raises(FedwardenError, match="set FEDWARDEN_COMPOSE_OTHERS=3"):
        services_for(DemoSettings(honest=2, overstating=1, others=["noise"] * 3))
