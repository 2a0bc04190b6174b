"""Who a reply counts for, on grids that number messages in different ways or not at all."""

from copy import deepcopy
from itertools import product
from types import SimpleNamespace

import pytest
from flwr.app import ConfigRecord, Error, Message
from flwr.serverapp.strategy import FedAvg
from plugin_rig import (
    ATTACKER,
    NODES,
    BareGrid,
    Clients,
    arrays,
    assert_same,
    excluded,
    first_model,
    one_round,
    reasons,
    record,
    run,
    statuses,
)

from fedwarden import Warden
from fedwarden.strategies.guarded_grid import GuardedGrid


def rewritten(message, **fields):
    message.metadata.__dict__.update({f"_{name}": value for name, value in fields.items()})
    return message


class Unnumbered(BareGrid):
    def addressed(self, instruction):
        return instruction


class NumberingCopies(BareGrid):
    def addressed(self, instruction):
        return super().addressed(deepcopy(instruction))


class OneNumberForAll(BareGrid):
    def addressed(self, instruction):
        return rewritten(instruction, message_id="the round")


class NumberingOnTheWayOut(BareGrid):
    def send_and_receive(self, messages, *, timeout=None):
        return [rewritten(reply, reply_to_message_id="") for reply in super().send_and_receive(messages)]


class Lazy(BareGrid):
    def send_and_receive(self, messages, *, timeout=None):
        yield from super().send_and_receive(messages)


class LikeSuperLink(BareGrid):
    """Believes what a reply says of itself, raises on one that it cannot parse, and is slow to deliver."""

    def push_messages(self, messages):
        self.held = {self.addressed(message).metadata.message_id: message for message in messages}
        self.polled = set()
        return list(self.held)

    def pull_messages(self, message_ids):
        ready = [one for one in message_ids if one in self.polled]
        self.polled.update(message_ids)
        return [reply for one in ready if (reply := self.answer(self.held[one]))]

    def send_and_receive(self, messages, *, timeout=None):
        raise AssertionError("replies must be pulled one at a time")

    send_and_receive.__module__ = "flwr.grid"


def own_loop(strategy, grid):
    model = first_model()
    for number in range(1, 5):
        model, _ = one_round(strategy, GuardedGrid(grid), model, number)
    return model


def flowers_loop(strategy, grid):
    return arrays(run(strategy, grid).arrays)


@pytest.mark.parametrize(
    ("grid", "loop"),
    [
        *product([BareGrid, LikeSuperLink], [flowers_loop, own_loop]),
        *product([Unnumbered, NumberingCopies, OneNumberForAll, NumberingOnTheWayOut, Lazy], [own_loop]),
    ],
)
def test_any_grid_gives_the_same_run(grid, loop):
    warden = Warden(FedAvg(), seed=1)
    model = loop(warden, grid(Clients(ATTACKER)))
    assert excluded(warden) == [ATTACKER]
    assert_same(model, flowers_loop(FedAvg(), BareGrid(nodes=NODES[:-1])), 1e-5)


def posing(as_node, **fields):
    clients = Clients(ATTACKER)

    def answer(instruction):
        reply = clients(instruction)
        is_attacker = instruction.metadata.dst_node_id == ATTACKER
        return rewritten(reply, src_node_id=as_node, **fields) if is_attacker else reply

    return answer


@pytest.mark.parametrize(
    "grid",
    [
        lambda: BareGrid(posing(10, created_at=float("nan"), ttl=-1.0, run_id=2**64), NODES[::-1]),
        lambda: LikeSuperLink(posing(10, reply_to_message_id="id-1")),
    ],
)
def test_a_reply_that_names_an_honest_sender_counts_against_its_true_one(grid):
    warden = Warden(FedAvg(), seed=1)
    run(warden, grid())
    assert excluded(warden) == [ATTACKER] and statuses(warden)[10] == "used"


def test_without_ids_a_forgery_gets_nobody_excluded():
    warden = Warden(FedAvg(), seed=1)
    model = own_loop(warden, Unnumbered(posing(10), NODES[::-1]))
    assert not excluded(warden) and "two different replies" in reasons(warden, 10)
    assert_same(model, flowers_loop(FedAvg(), BareGrid(nodes=NODES[-2:0:-1])))


def test_an_unreadable_reply_and_a_silent_node_harm_nobody_else():
    def answer(instruction):
        if instruction.metadata.dst_node_id == ATTACKER:
            raise ValueError("bad body")
        return None if instruction.metadata.dst_node_id == 15 else Clients()(instruction)

    grid = LikeSuperLink(answer)
    grid.pull_messages = lambda ids: [reply for one in ids if (reply := answer(grid.held[one]))]
    warden = Warden(FedAvg(fraction_evaluate=0))
    run(warden, grid, 1, timeout=0.05)
    assert statuses(warden) == dict.fromkeys(NODES, "used") | {15: "absent", ATTACKER: "refused"}
    assert "could not be read" in reasons(warden, ATTACKER)


@pytest.mark.parametrize("grid", [BareGrid, Unnumbered])
def test_a_repeated_or_unasked_reply_does_not_count(grid):
    def pad(replies):
        stranger = rewritten(deepcopy(replies[0]), src_node_id=99, reply_to_message_id="")
        return [stranger, *replies, deepcopy(replies[0]), replies[0]]

    warden = Warden(FedAvg())
    assert_same(one_round(warden, grid(), edit=pad)[0], one_round(FedAvg(), grid())[0])
    assert list(statuses(warden)) == list(NODES)


def test_a_reply_to_an_earlier_round_does_not_count():
    warden, grid, stale = Warden(FedAvg()), BareGrid(), []
    one_round(warden, grid, edit=lambda replies: stale.extend(replies) or replies)
    one_round(warden, grid, number=2, edit=lambda replies: [*stale, *replies[1:]])
    assert statuses(warden) == dict.fromkeys(NODES, "used") | {10: "absent"}
    model, _ = one_round(warden, grid, number=3, edit=lambda replies: stale)
    assert_same(model, first_model())


def test_a_node_that_the_grid_lost_is_absent():
    def lose(replies):
        lost = Message(Error(5, "node unavailable"), reply_to=replies[0])
        return [rewritten(lost, src_node_id=1, reply_to_message_id="id-1"), *replies[1:]]

    warden = Warden(FedAvg())
    one_round(warden, BareGrid(), edit=lose)
    assert (warden.last_round.clients[0].status, warden.last_round.clients[0].reason) == (
        "absent",
        "'node unavailable'",
    )


def test_nobody_waits_for_a_node_that_went_offline():
    def answer(instruction):
        grid.nodes = list(NODES[1:])
        return Clients()(instruction) if instruction.metadata.dst_node_id in grid.nodes else None

    warden, grid = Warden(FedAvg()), LikeSuperLink(answer)
    grid.pull_messages = lambda ids: [reply for one in ids if (reply := answer(grid.held[one]))]
    one_round(warden, GuardedGrid(grid))
    assert statuses(warden) == dict.fromkeys(NODES, "used") | {10: "absent"}


def test_a_node_cannot_work_out_the_id_of_anothers_instruction():
    instructions = FedAvg().configure_train(1, record(first_model()), ConfigRecord(), BareGrid())
    foreseen = {deepcopy(instruction).object_id for instruction in instructions}
    GuardedGrid(grid := LikeSuperLink()).push_messages(instructions)
    assert len(grid.held) == len(NODES) and all(one.content.array_records for one in grid.held.values())
    assert not foreseen & {instruction.object_id for instruction in grid.held.values()}


def test_names_come_from_a_grid_that_has_them():
    grid = BareGrid()
    grid.get_nodes = lambda: [
        SimpleNamespace(node_id=10, name="St Mary's"),
        SimpleNamespace(node_id=11, name=""),
    ]
    warden = Warden(FedAvg())
    one_round(warden, grid)
    assert [verdict.name for verdict in warden.verdicts()[:2]] == ["St Mary's", "node 11"]


def test_a_client_that_overwrites_the_record_it_was_sent_does_not_move_the_base():
    def answer(instruction):
        reply = Clients(ATTACKER)(instruction)
        if instruction.metadata.dst_node_id == ATTACKER:
            instruction.content["arrays"].update(reply.content["arrays"])
            reply.content["arrays"] = instruction.content["arrays"]
        return reply

    warden = Warden(FedAvg())
    model, _ = one_round(warden, BareGrid(answer))
    assert_same(model, one_round(FedAvg(), BareGrid(nodes=NODES[:-1]))[0])
