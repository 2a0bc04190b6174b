"""`fedwarden server` and `fedwarden client` as real processes, over gRPC."""

import re
import signal
from types import SimpleNamespace

import httpx
import pytest
import torch
from grpc_kit import free_address
from run_kit import TASK, Command, blobs, files, node, result, rounds_in, serve
from waiting import until

from fedwarden.credentials import node_id_of, revoke, throwaway
from fedwarden.errors import FedwardenError
from fedwarden.run_folder import RunFolder
from fedwarden.server.checkpoint import private_secret
from fedwarden.server.local_grid import LocalGrid
from fedwarden.verification import verified

NAMES = ("a", "b", "c", "d")


def get(address, path):
    reply = httpx.get(f"http://{address}/{path}", trust_env=False, timeout=60)
    return reply.status_code, reply.text


@pytest.fixture
def site(tmp_path):
    """Starts the commands of one federation, and ends whatever is left of them."""
    federation, brake, started = throwaway(tmp_path, NAMES), tmp_path / "brake", []
    brake.touch()
    address = free_address()

    def run(*arguments, **environment):
        started.append(
            Command(tmp_path / f"{len(started)}.log", *arguments, RUN_KIT_BRAKE=str(brake), **environment)
        )
        return started[-1]

    def server(*more, **environment):
        return run(
            "server",
            "--federation",
            federation,
            "--listen",
            address,
            "--task",
            TASK,
            "--out=run",
            *more,
            **environment,
        )

    def client(name, *more):
        data = blobs(tmp_path / f"data-{name}", NAMES.index(name))
        return run(
            "client", "--server", address, "--credentials", name, "--data", data, "--task", TASK, *more
        )

    yield SimpleNamespace(
        federation=federation, out=tmp_path / "run", brake=brake, run=run, server=server, client=client
    )
    for process in started:
        process.kill()
        process.wait()


def test_a_killed_server_resumes_to_the_result_of_an_unbroken_run(site, tmp_path):
    options = ("--rounds=20", "--strategy=fedavgm", "--participation=0.75")
    server, clients = site.server(*options), [site.client(name, f"--out=out-{name}") for name in NAMES]
    for killed_after in (2, 7):
        until(lambda: len(rounds_in(site.out)) >= killed_after, "rounds")  # noqa: B023
        server.kill()
        server.wait()
        assert not RunFolder(site.out).summary().finished
        assert verified(site.out)
        server = site.server(*options, PYTHONIOENCODING="ascii")
    site.brake.unlink()
    for process in (server, *clients):
        process.ends_with(0)
    assert "Resumed after round" in server.output
    assert re.search(r"Live report: http://127.0.0.1:\d+/[\w-]{24}", server.output)

    own = tmp_path / "out-a"
    assert "Share of the reward" in clients[0].output
    assert verified(own, credentials=tmp_path / "a")[0].startswith("a in run")
    assert torch.load(own / "model.pt").keys() == torch.load(site.out / "model.pt").keys()
    assert sum(map(sum, RunFolder(own).summary().confusion)) == 100
    assert not [name for name, content in files(own).items() if str(node_id_of("b")).encode() in content]
    torch.save({"0.weight": torch.zeros(1)}, own / "model.pt")
    with pytest.raises(FedwardenError, match="not the model that the statement names"):
        verified(own)

    nodes = {node_id_of(name): node(data=str(tmp_path / f"data-{name}")) for name in NAMES}
    grid = LocalGrid(nodes, {node_id_of(name): name for name in NAMES})
    secret = private_secret(site.federation, 0)
    serve(grid, tmp_path / "unbroken", secret, rounds=20, strategy="fedavgm", participation=0.75)
    resumed, unbroken = result(site.out), result(tmp_path / "unbroken")
    assert resumed[0] == unbroken[0]
    assert resumed[2] == unbroken[2]


def test_the_run_outlasts_frozen_killed_and_revoked_hospitals_and_records_it(site):
    monitor, client_monitor = free_address(), free_address()
    server = site.server(
        "--rounds=100000", "--quorum=2", "--deadline=10", "--set", "wait=600", f"--monitor={monitor}"
    )
    server.said("Waiting for")
    assert [get(monitor, path)[0] for path in ("health", "ready", "other")] == [200, 503, 404]
    clients = {name: site.client(name, *[f"--monitor={client_monitor}"] * (name == "c")) for name in NAMES}

    def next_round_has(name, *wanted):
        seen = len(rounds_in(site.out))

        def status(record):
            return next((client.status for client in record.clients if client.name == name), None)

        until(lambda: any(status(r) in wanted for r in rounds_in(site.out)[seen:]), f"{name} to be {wanted}")

    for name in NAMES:
        next_round_has(name, "used")
    assert get(monitor, "ready")[0] == get(client_monitor, "ready")[0] == 200
    assert "fedwarden_hospitals_connected 4.0" in get(monitor, "metrics")[1]
    assert "fedwarden_connected 1.0" in get(client_monitor, "metrics")[1]
    second = site.server()
    clients["a"].send_signal(signal.SIGSTOP)
    next_round_has("a", None)
    clients["a"].send_signal(signal.SIGCONT)
    next_round_has("a", "used")
    second.ends_with(1)
    assert "another server is running in" in second.output

    clients["b"].kill()
    next_round_has("b", None)
    site.client("b")
    next_round_has("b", "used")

    site.run("exclude", "run", "c", "--reason", "under review").ends_with(0)
    next_round_has("c", "excluded")
    revoke(site.federation, "d")
    clients["d"].ends_with(1)
    assert "revoked" in clients["d"].output
    next_round_has("d", None)

    server.send_signal(signal.SIGINT)
    server.ends_with(130)
    site.server("--rounds=100000", "--quorum=2").said("Resumed after round")
    next_round_has("c", "excluded")
    next_round_has("a", "used")
    events = [event for record in rounds_in(site.out) for event in record.events]
    assert [event.node_id for event in events if event.kind == "revoked"] == [node_id_of("d")]
    assert "d was revoked" in RunFolder(site.out).summary().clients[3].reasons[0]
    assert any("under review" in event.text for event in events)
