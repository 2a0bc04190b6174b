"""`fedwarden server` and `fedwarden client` as real processes, over gRPC."""

import signal
import socket
from types import SimpleNamespace

import pytest
from run_kit import TASK, Command, blobs, node, result, rounds_in, serve
from waiting import until

from fedwarden.credentials import node_id_of, revoke, throwaway
from fedwarden.run_folder import RunFolder
from fedwarden.server.local_grid import LocalGrid
from fedwarden.server.serve import private_secret

NAMES = ("a", "b", "c", "d")


@pytest.fixture
def site(tmp_path):
    """Starts the commands of one federation, and ends whatever is left of them."""
    federation, brake, started = throwaway(tmp_path, NAMES), tmp_path / "brake", []
    brake.touch()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def run(*arguments):
        started.append(Command(tmp_path / f"{len(started)}.log", *arguments, RUN_KIT_BRAKE=str(brake)))
        return started[-1]

    def server(*more):
        return run(
            "server", "--federation", federation, "--listen", address, "--task", TASK, "--out=run", *more
        )

    def client(name):
        data = blobs(tmp_path / f"data-{name}", NAMES.index(name))
        return run("client", "--server", address, "--credentials", name, "--data", data, "--task", TASK)

    yield SimpleNamespace(
        federation=federation, out=tmp_path / "run", brake=brake, run=run, server=server, client=client
    )
    for process in started:
        process.kill()
        process.wait()


def test_a_killed_server_resumes_to_the_result_of_an_unbroken_run(site, tmp_path):
    options = ("--rounds=20", "--strategy=fedavgm", "--participation=0.75")
    server, clients = site.server(*options), [site.client(name) for name in NAMES]
    for killed_after in (2, 7):
        until(lambda: len(rounds_in(site.out)) >= killed_after, "rounds")  # noqa: B023
        server.kill()
        server.wait()
        assert not RunFolder(site.out).summary().finished
        server = site.server(*options)
    site.brake.unlink()
    for process in (server, *clients):
        process.ends_with(0)
    assert "Resumed after round" in server.output

    nodes = {node_id_of(name): node(data=str(tmp_path / f"data-{name}")) for name in NAMES}
    grid = LocalGrid(nodes, {node_id_of(name): name for name in NAMES})
    secret = private_secret(site.federation, 0)
    serve(grid, tmp_path / "unbroken", secret, rounds=20, strategy="fedavgm", participation=0.75)
    resumed, unbroken = result(site.out), result(tmp_path / "unbroken")
    assert resumed[0] == unbroken[0]
    assert resumed[2] == unbroken[2]


def test_the_run_outlasts_frozen_killed_and_revoked_hospitals_and_records_it(site):
    server = site.server("--rounds=100000", "--quorum=2", "--deadline=10", "--set", "wait=600")
    clients = {}
    for name in NAMES:
        clients[name] = site.client(name)

    def next_round_has(name, *wanted):
        seen = len(rounds_in(site.out))

        def status(record):
            return next((client.status for client in record.clients if client.name == name), None)

        until(lambda: any(status(r) in wanted for r in rounds_in(site.out)[seen:]), f"{name} to be {wanted}")

    for name in NAMES:
        next_round_has(name, "used")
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
