import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import pytest
from flwr.app import ConfigRecord, Message
from grpc_kit import (
    LONG,
    ask,
    content,
    echo,
    in_background,
    next_instruction,
    present,
    raw_hospital,
    start_node,
    value_of,
)
from waiting import until

from fedwarden import wire
from fedwarden.client import node as node_module
from fedwarden.credentials import node_id_of
from fedwarden.server import grpc_admission, grpc_lateness, grpc_listener
from fedwarden.server.flower_local import free_port
from fedwarden.server.grpc_grid import GrpcGrid

ECHO_NODE = """
import sys; from pathlib import Path
from grpc_kit import echo, run_node
run_node(echo, Path(sys.argv[1]), sys.argv[2])
"""


@contextmanager
def node_process(folder, port):
    command = [sys.executable, "-c", ECHO_NODE, folder, f"127.0.0.1:{port}"]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1]) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def cuttable_line(port):
    """A relay to `port`. `cut()` makes its open connections swallow everything, as a broken route does."""
    listener, peers, silent, stop = socket.create_server(("127.0.0.1", 0)), {}, [], threading.Event()

    def relay():
        while not stop.is_set():
            for end in select.select([listener, *(set(peers) - set(silent))], [], [], 0.05)[0]:
                if end is listener:
                    near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                    peers.update({near: far, far: near})
                elif data := end.recv(2**16):
                    peers[end].sendall(data)
                else:
                    silent.append(end)

    relaying = in_background(relay)
    yield listener.getsockname()[1], lambda: silent.extend(list(peers))
    stop.set()
    relaying.exception(LONG)
    for end in (listener, *peers):
        end.close()


def test_a_late_reply_is_never_counted_later(grid, join):
    release = threading.Event()
    join("a", lambda message, context: (release.wait(LONG), echo(message, context))[-1])

    assert ask(grid, "a", 1, timeout=0.2) == {}
    assert present(grid) == []
    second = in_background(lambda: ask(grid, "a", 2))
    release.set()

    assert value_of(second.result(LONG)["a"]) == 2
    assert present(grid) == ["a"] and grid.drain_events() == []


def test_a_hospital_that_is_always_slow_sits_out_longer_each_time(grid, join, monkeypatch):
    turns, clock = threading.Semaphore(0), type("Clock", (), {"now": 0, "monotonic": lambda self: self.now})()
    monkeypatch.setattr(grpc_lateness, "time", clock)
    join("a", lambda message, context: (turns.acquire(timeout=LONG), echo(message, context))[-1])

    def miss():
        assert ask(grid, "a", timeout=0.1) == {}
        turns.release()
        until(lambda: not grid._sessions[node_id_of("a")].owed)
        return [event.text for event in grid.drain_events()]

    assert miss() == [] and present(grid) == ["a"]
    assert miss() == ["a missed the deadline again, and sits out 0.2 s."] and present(grid) == []
    clock.now += 0.21
    assert present(grid) == ["a"]
    assert miss() == ["a missed the deadline again, and sits out 0.4 s."]
    turns.release()
    assert ask(grid, "a") and miss() == []


def test_a_frozen_or_killed_process_costs_at_most_one_deadline_and_comes_back(grid, join, tmp_path):
    join("b")
    with node_process(tmp_path / "a", grid.port) as process:
        both = grid.wait_for_nodes(2, LONG)
        process.send_signal(signal.SIGSTOP)
        assert ask(grid, "a", size=8_000_000, timeout=0.5) == {}
        assert present(grid) == ["b"] and value_of(ask(grid, "b", 2)["b"]) == 2

        process.send_signal(signal.SIGCONT)
        assert grid.wait_for_nodes(2, LONG) == both
        assert value_of(ask(grid, "a", 3)["a"]) == 3

        process.send_signal(signal.SIGSTOP)
        exchange = in_background(lambda: ask(grid, "ab", timeout=None))
        until(lambda: "a" not in present(grid))
        process.kill()
        assert exchange.result(LONG)["a"].error.reason == "the connection was lost"
    with node_process(tmp_path / "a", grid.port) as process:
        assert grid.wait_for_nodes(2, LONG) == both
        grid.finish()
        assert process.wait(LONG) == 0


def test_both_ends_notice_a_silent_cut_and_the_hospital_dials_again(federation, tmp_path, monkeypatch):
    hasty = [(key, 2000 if key.endswith("_ms") else value) for key, value in wire.GRPC_OPTIONS]
    monkeypatch.setattr(wire, "GRPC_OPTIONS", hasty)
    with GrpcGrid(federation, "127.0.0.1:0") as grid, cuttable_line(grid.port) as (port, cut):
        node = start_node(tmp_path / "a", port, patience=20)
        until(lambda: node.said)
        cut()

        assert ask(grid, "a", timeout=LONG)["a"].has_error()
        assert grid.wait_for_nodes(1, LONG) and value_of(ask(grid, "a")["a"]) == 1
        assert "lost the server" in node.said[1]
        grid.finish()
        assert node.result(LONG) is None


def test_a_hospital_outlasts_the_server_and_keeps_its_state(federation, tmp_path):
    def counting(message, context):
        context.state["calls"] = ConfigRecord({"n": context.state.get("calls", {"n": 0})["n"] + 1})
        return Message(content(context.state["calls"]["n"]), reply_to=message)

    port, connections = free_port(), []
    node = start_node(tmp_path / "a", port, counting, patience=LONG, on_connection=connections.append)
    until(lambda: node.said)
    for call in (1, 2):
        with GrpcGrid(federation, f"127.0.0.1:{port}") as grid:
            grid.wait_for_nodes(1, LONG)
            assert value_of(ask(grid, "a")["a"]) == call
            if call == 2:
                grid.finish()

    assert node.result(LONG) is None
    assert "unreachable" in node.said[0] and connections == [True, False, True, False]


def test_the_pauses_between_attempts_grow_to_a_ceiling(federation, tmp_path, monkeypatch):
    class Clock(list):
        sleep = list.append

        def monotonic(self):
            return sum(self)

    monkeypatch.setattr(node_module, "time", pauses := Clock())
    node = start_node(tmp_path / "a", free_port(), patience=100)

    assert "gave up after 100 s" in str(node.exception(LONG))
    assert pauses[:6] == sorted(pauses[:6]) and pauses[0] <= 0.25 and 7.5 <= pauses[-1] <= 15
    assert len(node.said) == 1


def test_a_hospital_still_training_learns_that_the_run_is_over(federation, tmp_path):
    release = threading.Event()
    with GrpcGrid(federation, "127.0.0.1:0") as grid:
        node = start_node(
            tmp_path / "a", grid.port, lambda *given: (release.wait(LONG), echo(*given))[-1], patience=0
        )
        grid.wait_for_nodes(1, LONG)
        assert ask(grid, "a", timeout=0.5) == {}
        grid.finish()
    release.set()
    assert node.result(LONG) is None


def header(message_id, **sizes):
    return wire.Header(message_id=message_id, **sizes).model_dump_json().encode()


CHUNK = bytes(wire.CHUNK_BYTES)
BAD_STREAMS = {
    "oversized": (lambda id: [header(id, body_bytes=2**40)], "over the limit"),
    "longer than announced": (lambda id: [header(id, body_bytes=len(CHUNK) + 1), *[CHUNK] * 20], "length"),
    "endless empty chunks": (lambda id: [header(id, body_bytes=9), *[b""] * 500], "length"),
    "one giant frame": (lambda id: [CHUNK * 8], "lost"),
    "junk header": (lambda id: [b"\x80\x04junk"], "malformed"),
    "junk content": (lambda id: [header(id, outline_bytes=3, body_bytes=3), b"\xff\xff\xff"], "malformed"),
}


@pytest.mark.parametrize("kind", BAD_STREAMS)
def test_a_bad_stream_costs_only_its_sender_the_round(grid, join, tmp_path, kind):
    frames, reason = BAD_STREAMS[kind]
    join("b")
    with raw_hospital(tmp_path / "a", grid.port) as (send, incoming):
        grid.wait_for_nodes(2, LONG)
        exchange = in_background(lambda: ask(grid, "ab", timeout=None))
        send(*frames(next_instruction(incoming)))
        replies = exchange.result(LONG)
        assert incoming.code() not in (grpc.StatusCode.OK, grpc.StatusCode.DEADLINE_EXCEEDED)

    assert reason in replies["a"].error.reason and value_of(replies["b"]) == 1
    assert present(grid) == ["b"]


def test_a_hospital_that_reconnects_too_often_is_slowed(federation, tmp_path, monkeypatch):
    monkeypatch.setattr(grpc_admission, "MAX_JOINS_A_MINUTE", 3)
    with GrpcGrid(federation, "127.0.0.1:0") as grid:
        for _ in range(3):
            with raw_hospital(tmp_path / "a", grid.port) as (_, incoming):
                assert next(incoming) == wire.WELCOME
        with raw_hospital(tmp_path / "a", grid.port) as (_, incoming):
            assert incoming.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        with raw_hospital(tmp_path / "b", grid.port) as (_, incoming):
            assert next(incoming) == wire.WELCOME


def test_a_flood_of_connections_is_capped_and_cleared_while_the_others_go_on(
    federation, tmp_path, monkeypatch
):
    monkeypatch.setattr(grpc_listener, "SPARE_CONNECTIONS", 17)
    monkeypatch.setattr(grpc_listener, "HANDSHAKE_SECONDS", 5)
    with GrpcGrid(federation, "127.0.0.1:0") as grid, ExitStack() as stack:
        start_node(tmp_path / "a", grid.port, patience=5)
        grid.wait_for_nodes(1, LONG)
        flood = [stack.enter_context(socket.create_connection(("127.0.0.1", grid.port))) for _ in range(100)]

        def still_open():
            return len(flood) - len(select.select(flood, [], [], 0)[0])

        assert 0 < until(lambda: still_open() < 20 and (still_open(),))[0] < 20
        assert value_of(ask(grid, "a")["a"]) == 1
        start_node(tmp_path / "b", grid.port, patience=LONG)
        until(lambda: still_open() == 0 and present(grid) == ["a", "b"])
        grid.finish()
