import threading

import grpc
import pytest
from flwr.app import Message
from grpc_kit import (
    LONG,
    ask,
    content,
    echo,
    in_background,
    next_instruction,
    present,
    raw_hospital,
    raw_stream,
    reply_frames,
    start_node,
    value_of,
)
from waiting import until

from fedwarden import credentials, wire
from fedwarden.credentials import certificates, coordinator, load_credentials, node_id_of
from fedwarden.credentials.hospital import ENROLMENT
from fedwarden.errors import FedwardenError
from fedwarden.server import grpc_listener
from fedwarden.server.flower_local import free_port
from fedwarden.server.grpc_grid import GrpcGrid


def renew(federation, name, folder, **options):
    credentials.renew(federation, name, **options)
    credentials.write_enrolment(federation, name, folder / ENROLMENT)


def gets_nothing(stream):
    with stream as (_, incoming), pytest.raises(grpc.RpcError):
        next(incoming)
    return incoming.details()


@pytest.mark.parametrize(
    "kind", ["none", "foreign", "expired", "unknown name", "unknown key", "the server's"]
)
def test_a_bad_certificate_gets_nothing(grid, federation, tmp_path, kind):
    authority, key = coordinator._authority(federation), load_credentials(tmp_path / "a").key
    stranger, server = certificates.new_key(), coordinator.load_server_credentials(federation)
    shown = {
        "none": (),
        "foreign": (key, certificates.Authority.create().certify_hospital(key.public_key(), "a", 1)),
        "expired": (key, authority.certify_hospital(key.public_key(), "a", -0.5)),
        "unknown name": (stranger, authority.certify_hospital(stranger.public_key(), "z", 1)),
        "unknown key": (stranger, authority.certify_hospital(stranger.public_key(), "a", 1)),
        "the server's": (server.key, server.certificate),
    }[kind]

    details = gets_nothing(raw_stream(grid.port, authority.certificate, *shown))

    assert present(grid) == []
    assert ("not on the roster" in details) == kind.startswith("unknown")


def test_revocation_during_training_ends_the_wait_and_the_hospital(grid, join, federation):
    training, release = threading.Event(), threading.Event()
    node = join(
        "a", lambda message, context: (training.set(), release.wait(LONG), echo(message, context))[-1]
    )
    join("b")
    exchange = in_background(lambda: ask(grid, "ab", timeout=None))
    assert training.wait(LONG)

    credentials.revoke(federation, "a")
    replies = exchange.result(LONG)
    release.set()

    assert "revoked" in replies["a"].error.reason and value_of(replies["b"]) == 1
    assert "refused a: its certificate was revoked" in str(node.exception(LONG))
    assert [(event.kind, event.node_id) for event in grid.drain_events()] == [("revoked", node_id_of("a"))]
    assert list(grid.enrolled().values()) == ["b", "c"]


def test_a_reply_that_came_before_the_revocation_has_no_vote(grid, join, federation):
    join("a")
    ids = grid.push_messages([Message(content(), node_id_of("a"), "train")])
    until(lambda: present(grid))
    credentials.revoke(federation, "a")
    assert "revoked" in grid.pull_messages(ids)[0].error.reason


def test_a_revoked_hospital_gets_no_further_model(grid, join, federation, tmp_path):
    seen = []
    node = join("a", lambda message, context: seen.append(message) or echo(message, context))
    credentials.revoke(federation, "a")

    assert ask(grid, "a")["a"].has_error()
    assert node.exception(LONG) and seen == []
    assert "revoked" in gets_nothing(raw_hospital(tmp_path / "a", grid.port))


def test_a_revocation_made_while_the_server_was_down_goes_on_the_record(federation):
    credentials.revoke(federation, "b")
    with GrpcGrid(federation, "127.0.0.1:0") as grid:
        assert [event.kind for event in grid.drain_events()] == ["revoked"]
        assert grid.drain_events() == []


def test_expiry_ends_an_open_connection_unless_it_was_renewed(grid, join, federation, tmp_path):
    for name in "ab":
        renew(federation, name, tmp_path / name, days=6 / 86400)
    lapsing, renewed = join("a"), join("b")
    renew(federation, "b", tmp_path / "b")

    until(lambda: present(grid) == ["b"] and len(renewed.said) == 2)

    assert "the certificate of a expired" in str(lapsing.exception(LONG))
    assert ask(grid, "ab")["a"].has_error() and value_of(ask(grid, "b")["b"]) == 1


def test_a_new_key_keeps_the_identity_and_retires_the_old_key(grid, join, federation, tmp_path):
    old = join("a")
    before = grid.get_node_ids()
    renew(federation, "a", tmp_path / "new", request=credentials.request_enrolment(tmp_path / "new", "a"))

    assert present(grid) == []
    assert "its key was replaced" in str(old.exception(LONG))
    join("a", folder=tmp_path / "new")
    assert grid.get_node_ids() == before


def test_a_hospital_enrolled_in_mid_run_joins(grid, join, tmp_path):
    credentials.throwaway(tmp_path, ["late"])
    join("late")
    assert value_of(ask(grid, ["late"])["late"]) == 1


def test_a_second_client_with_the_same_credentials_replaces_the_first(grid, join):
    first = join("a")
    join("a")
    assert "another client connected" in str(first.exception(LONG))
    assert present(grid) == ["a"] and value_of(ask(grid, "a")["a"]) == 1


def test_no_hospital_can_answer_anothers_instruction(grid, tmp_path):
    with (
        raw_hospital(tmp_path / "a", grid.port) as (a, to_a),
        raw_hospital(tmp_path / "b", grid.port) as (b, to_b),
    ):
        grid.wait_for_nodes(2, LONG)
        exchange = in_background(lambda: ask(grid, "ab"))
        next_instruction(to_a)
        meant_for_b = next_instruction(to_b)
        a(*reply_frames(meant_for_b, 666))
        assert to_a.code() == grpc.StatusCode.INVALID_ARGUMENT
        b(*reply_frames(meant_for_b, 2))
        replies = exchange.result(LONG)

    assert value_of(replies["b"]) == 2 and "answers no instruction" in replies["a"].error.reason


def test_no_hospital_can_answer_twice(grid, tmp_path):
    with raw_hospital(tmp_path / "a", grid.port) as (send, incoming):
        grid.wait_for_nodes(1, LONG)
        ids = grid.push_messages([Message(content(), node_id_of("a"), "train")])
        send(*reply_frames(next_instruction(incoming), 1), *reply_frames(ids[0], 2))
        assert incoming.code() == grpc.StatusCode.INVALID_ARGUMENT

    assert [value_of(reply) for reply in grid.pull_messages(ids)] == [1]
    assert "a was disconnected" in grid.drain_events()[0].text


def test_a_damaged_roster_lets_nobody_in(federation, tmp_path):
    with GrpcGrid(federation, "127.0.0.1:0") as grid:
        (federation / "roster.json").write_text("{")
        assert "roster" in gets_nothing(raw_hospital(tmp_path / "a", grid.port))
        with pytest.raises(FedwardenError, match="damaged"):
            ask(grid, "a")


def test_a_wrong_host_name_is_named(grid, tmp_path):
    error = start_node(tmp_path / "a", grid.port, host="localhost").exception(LONG)
    assert "wrong host name" in str(error) and "'localhost'" in str(error)


def test_a_wrong_authority_is_named(grid, tmp_path):
    credentials.throwaway(tmp_path / "elsewhere", "a")
    assert "wrong certificate authority" in str(
        start_node(tmp_path / "elsewhere/a", grid.port).exception(LONG)
    )


def test_an_unreachable_server_is_named(federation, tmp_path):
    error = start_node(tmp_path / "a", free_port(), patience=0).exception(LONG)
    assert "unreachable: nothing listens on that port" in str(error)


def test_an_expired_server_certificate_is_named_on_both_sides(federation, tmp_path, monkeypatch):
    credentials.renew_server(federation, days=-0.5)
    with pytest.raises(FedwardenError, match="renew-server"), GrpcGrid(federation, "127.0.0.1:0"):
        pass
    monkeypatch.setattr(certificates, "has_expired", lambda _: False)
    with GrpcGrid(federation, "127.0.0.1:0") as grid:
        assert "server's certificate has expired" in str(
            start_node(tmp_path / "a", grid.port).exception(LONG)
        )


def test_a_hospital_named_like_the_server_cannot_pose_as_it(tmp_path, monkeypatch):
    federation = credentials.throwaway(tmp_path, ["a", "localhost"])
    monkeypatch.setattr(
        grpc_listener, "load_server_credentials", lambda _: load_credentials(tmp_path / "localhost")
    )
    with GrpcGrid(federation, "127.0.0.1:0") as impostor:
        error = start_node(tmp_path / "a", impostor.port, host="localhost").exception(LONG)
        assert "a hospital's, not the server's" in str(error)


def test_another_protocol_version_is_named(grid, tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "SERVICE", "fedwarden.v0.Federation")
    assert "does not speak fedwarden.v0" in str(start_node(tmp_path / "a", grid.port).exception(LONG))
