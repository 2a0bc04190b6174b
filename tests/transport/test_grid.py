import threading

import numpy as np
import pytest
from flwr.app import ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from grpc_kit import LONG, ask, content, echo, present, value_of
from waiting import until

from fedwarden import wire
from fedwarden.credentials import node_id_of
from fedwarden.errors import FedwardenError
from fedwarden.server.grpc_grid import GrpcGrid


def test_flowers_own_strategy_and_client_app_train_over_it(grid, join):
    app = ClientApp()

    @app.train()
    def add_one(message, _context):
        arrays = ArrayRecord([array + 1 for array in message.content["arrays"].to_numpy_ndarrays()])
        reply = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 5})})
        return Message(reply, reply_to=message)

    nodes = [join(name, app) for name in "ab"]
    result = FedAvg(fraction_evaluate=0).start(grid, ArrayRecord([np.zeros(700_000)]), num_rounds=3)
    grid.finish()

    assert np.array_equal(result.arrays.to_numpy_ndarrays()[0], np.full(700_000, 3.0))
    assert [node.result(LONG) for node in nodes] == [None, None]


def test_a_reply_carries_the_true_sender_whatever_the_app_writes(grid, join):
    def impostor(message, context):
        reply = echo(message, context)
        reply.metadata.__dict__.update(_src_node_id=node_id_of("b"), _reply_to_message_id="other")
        return reply

    join("a", impostor)
    instruction = Message(content(), node_id_of("a"), "train", group_id="7")
    [reply] = grid.send_and_receive([instruction], timeout=LONG)

    assert reply.metadata.src_node_id == node_id_of("a")
    assert reply.metadata.reply_to_message_id == instruction.metadata.message_id != ""
    assert reply.metadata.group_id == "7"


def test_a_broadcast_is_serialised_once(grid, join, monkeypatch):
    for name in "abc":
        join(name)
    encoders, encode = [], wire.encode
    monkeypatch.setattr(
        wire, "encode", lambda content: encoders.append(threading.get_ident()) or encode(content)
    )

    assert len(ask(grid, "abc")) == 3
    assert encoders.count(threading.get_ident()) == 1


def test_pushed_messages_are_pulled_once_each(grid, join):
    join("a")
    first, second = grid.push_messages(
        [Message(content(value), node_id_of("a"), "train") for value in (1, 2)]
    )

    assert value_of(until(lambda: grid.pull_messages([second]))[0]) == 2
    assert [value_of(reply) for reply in grid.pull_messages([first, second])] == [1]


def test_an_apps_exception_stays_in_the_hospital(grid, join):
    def failing(_message, _context):
        raise OSError("cannot read jane-doe.dat")

    node = join("a", failing)
    reason = ask(grid, "a")["a"].error.reason

    assert "OSError" in reason and "jane" not in reason
    assert "jane-doe.dat" in node.said[-1]
    assert present(grid) == ["a"]


def test_a_hospitals_error_text_is_short_and_inert(grid, join):
    join("a", lambda message, _: Message(Error(0, "\x1b[2J\n" + "x" * 9000), reply_to=message))
    reason = ask(grid, "a")["a"].error.reason
    assert reason.isprintable() and len(reason) == wire.MAX_ERROR_CHARACTERS


def test_an_absent_node_is_answered_for_without_waiting(grid):
    assert ask(grid, "a", timeout=None)["a"].error.reason == "it is not connected"
    assert grid.wait_for_nodes(1, timeout=0.05) == []
    assert sorted(grid.enrolled().values()) == ["a", "b", "c"]


def test_a_second_server_cannot_share_the_port(grid, federation):
    with pytest.raises(FedwardenError, match="in use"), GrpcGrid(federation, f"127.0.0.1:{grid.port}"):
        pass
