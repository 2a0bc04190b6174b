"""A toy federation on hand-written grids and proxies, for both of Flower's APIs and any of its releases."""

import contextlib
import logging

import numpy as np
import pytest
from flwr import common
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.serverapp import strategy as flower

from fedwarden import FedwardenError

with contextlib.suppress(
    ImportError, FedwardenError
):  # Only newer releases ask who is building an instruction.
    from fedwarden.flower_internals import allow_instructions

    allow_instructions()

ATTACKER = 16
NODES = range(10, 17)


def built_in(name):
    if not hasattr(flower, name):
        pytest.skip(f"this Flower release has no {name}")
    return getattr(flower, name)


def first_model(dtype=np.float32):
    rng = np.random.default_rng(0)
    return {"weight": rng.normal(size=(40, 30)).astype(dtype), "bias": rng.normal(size=30).astype(dtype)}


def record(model):
    made = ArrayRecord()
    for key, array in model.items():
        made[key] = array if isinstance(array, Array) else Array(np.asarray(array))
    return made


def arrays(held):
    return {key: array.numpy() for key, array in held.items()}


def trained(model, node, round, attacks=False):
    """A noisy step towards zero. An attacker takes a long one away from it."""
    rng = np.random.default_rng([node, round])
    pull = 0.5 if attacks else -0.05
    return {
        key: np.asarray(
            value * (1 + pull) + rng.normal(0, 0.03, value.shape) if value.dtype.kind == "f" else value + 4
        ).astype(value.dtype)
        for key, value in model.items()
    }


def size_of(node):
    return 100 + node


class Clients:
    """Honest clients. `tamper(node, round, content)` may change a reply's content or return another reply."""

    def __init__(self, attacker=None, tamper=None, keys=("arrays", "metrics", "num-examples"), start=1):
        self.attacker, self.tamper, self.keys, self.start = attacker, tamper, keys, start

    def __call__(self, instruction):
        node = instruction.metadata.dst_node_id
        model_key, metrics_key, size_key = self.keys
        round = next(iter(instruction.content.config_records.values()))["server-round"]
        metrics = MetricRecord({size_key: size_of(node)})
        if instruction.metadata.message_type == "train":
            attacks = node == self.attacker and round >= self.start
            model = trained(arrays(instruction.content[model_key]), node, round, attacks)
            metrics.update({"train_loss": node / 20, "norm_bit": node % 2, "per-class": [0.5, node / 20]})
            content = RecordDict({model_key: record(model), metrics_key: metrics})
        else:
            metrics.update({"loss": node / 20, "accuracy": node / 25})
            content = RecordDict({metrics_key: metrics})
        other = self.tamper(node, round, content) if self.tamper else None
        return Message(content if other is None else other, reply_to=instruction)


class BareGrid:
    """The least that Flower's loop needs: instructions numbered in place, but no names and no base class."""

    sent = 0

    def __init__(self, answer=None, nodes=NODES):
        self.answer, self.nodes, self.replies = answer or Clients(), list(nodes), []

    def get_node_ids(self):
        return self.nodes

    def push_messages(self, messages):
        self.replies = self.send_and_receive(messages)
        return [reply.metadata.reply_to_message_id for reply in self.replies]

    def pull_messages(self, message_ids):
        return self.replies

    def send_and_receive(self, messages, *, timeout=None):
        by_node = {message.metadata.dst_node_id: message for message in messages}
        replies = (self.answer(self.addressed(by_node[node])) for node in self.nodes if node in by_node)
        return [reply for reply in replies if reply is not None]

    def addressed(self, instruction):
        self.sent += 1
        instruction.metadata.__dict__["_message_id"] = f"id-{self.sent}"
        return instruction


def run(strategy, grid=None, rounds=4, model=None, **options):
    return strategy.start(grid or BareGrid(), record(model or first_model()), rounds, **options)


def one_round(strategy, grid, model=None, number=1, edit=list):
    """A loop of the user's own. `edit` sees all the replies on their way."""
    instructions = strategy.configure_train(number, record(model or first_model()), ConfigRecord(), grid)
    result, metrics = strategy.aggregate_train(number, edit(grid.send_and_receive(instructions)))
    return arrays(result), metrics


def statuses(warden):
    return {client.node_id: client.status for client in warden.last_round.clients}


def excluded(warden):
    return [verdict.node_id for verdict in warden.verdicts() if verdict.excluded]


def reasons(warden, node):
    return " ".join(next(verdict for verdict in warden.verdicts() if verdict.node_id == node).reasons)


def assert_same(model, expected, tolerance=0.0):
    assert list(model) == list(expected)
    for key in expected:
        assert model[key].shape == expected[key].shape
        np.testing.assert_allclose(model[key], expected[key], rtol=tolerance, atol=tolerance)


@contextlib.contextmanager
def flowers_log():
    lines, handler = [], logging.Handler()
    handler.emit = lambda entry: lines.append(entry.getMessage())
    logging.getLogger("flwr").addHandler(handler)
    try:
        yield lines
    finally:
        logging.getLogger("flwr").removeHandler(handler)


OK = common.Status(common.Code.OK, "")


class Proxy(ClientProxy):
    """A legacy client. `tamper(node, round, result)` may change what it returns."""

    get_properties = get_parameters = reconnect = None

    def __init__(self, cid, node, attacks=False, tamper=None):
        super().__init__(cid)
        self.node, self.attacks, self.tamper = node, attacks, tamper

    def fit(self, ins, timeout, group_id):
        round = ins.config.get("round", group_id)
        model = dict(enumerate(common.parameters_to_ndarrays(ins.parameters)))
        model = common.ndarrays_to_parameters(list(trained(model, self.node, round, self.attacks).values()))
        metrics = {"loss": self.node / 20, "norm_bit": bool(self.node % 2), "site": self.cid}
        return self._tampered(round, common.FitRes(OK, model, size_of(self.node), metrics))

    def evaluate(self, ins, timeout, group_id):
        result = common.EvaluateRes(OK, self.node / 20, size_of(self.node), {"accuracy": self.node / 25})
        return self._tampered(group_id, result)

    def _tampered(self, round, result):
        if self.tamper:
            self.tamper(self.node, round, result)
        return result


def parameters(model=None):
    return common.ndarrays_to_parameters(list((model or first_model()).values()))


def run_legacy(strategy, rounds=4, attacker=None, tamper=None, cid=str, nodes=NODES):
    """Flower's own legacy loop. Returns the final arrays and the History."""
    manager = SimpleClientManager()
    for node in nodes:
        manager.register(Proxy(cid(node), node, node == attacker, tamper))
    server = Server(client_manager=manager, strategy=strategy)
    server.set_max_workers(1)  # Side by side in threads, one of these clients fails now and then.
    history, _ = server.fit(rounds, timeout=None)
    return dict(enumerate(common.parameters_to_ndarrays(server.parameters))), history
