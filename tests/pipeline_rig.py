"""A strategy of one's own, written once as three functions and run through either of Flower's APIs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from flwr import common
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.server import strategy as legacy
from flwr.serverapp.strategy import FedAvg
from plugin_rig import OK, BareGrid, Proxy, arrays, record

from fedwarden import Warden

APIS = ("message", "legacy")


def mean(replies, name="arrays"):
    """Of (records, size) pairs."""
    total = sum(size for _, size in replies)
    return {
        key: np.asarray(sum(size / total * held[name][key].astype(float) for held, size in replies)).astype(
            like.dtype
        )
        for key, like in replies[0][0][name].items()
    }


def _listed(model):
    return common.ndarrays_to_parameters(list(model.values()))


def _numbered(parameters):
    return {str(place): array for place, array in enumerate(common.parameters_to_ndarrays(parameters))}


@dataclass
class Pipeline:
    api: str
    nodes: Sequence[int]
    send: Callable
    """(state, node) → the records of arrays for that node. The legacy API carries only "arrays"."""
    step: Callable
    """(node, round, records) → the records and size of its reply."""
    combine: Callable
    """(state, replies by node) updates the state."""
    asked: Callable | None = None

    def alone(self, rounds):
        return self._run(rounds, lambda strategy: strategy)

    def guarded(self, rounds):
        """The strategy's state, and the rounds' records."""
        records = []
        return self._run(rounds, lambda strategy: Warden(strategy, seed=1, on_round=records.append)), records

    def _run(self, rounds, wrap):
        inner = (_OnMessages if self.api == "message" else _OnLists)()
        inner.pipeline, inner.state = self, {}
        strategy = wrap(inner)
        for number in range(1, rounds + 1):
            inner.nodes = self.asked(number) if self.asked else self.nodes
            type(inner).play(strategy, number, self.send(inner.state, self.nodes[0])["arrays"])
        return inner.state


class _OnMessages(FedAvg):
    def configure_train(self, server_round, model, config, grid):
        sent = {node: self.pipeline.send(self.state, node) for node in self.nodes}
        return [
            Message(RecordDict({n: record(one) for n, one in sent[node].items()}), node, "train")
            for node in sent
        ]

    def aggregate_train(self, server_round, replies):
        def read(content):
            return {name: arrays(one) for name, one in content.array_records.items()}, content["m"][
                "num-examples"
            ]

        self.pipeline.combine(self.state, {one.metadata.src_node_id: read(one.content) for one in replies})
        return None, None

    def play(self, number, model):
        def answer(message):
            sent = {name: arrays(one) for name, one in message.content.items()}
            held, size = self.pipeline.step(message.metadata.dst_node_id, number, sent)
            content = {name: record(one) for name, one in held.items()} | {
                "m": MetricRecord({"num-examples": size})
            }
            return Message(RecordDict(content), reply_to=message)

        instructions = self.configure_train(number, record(model), ConfigRecord(), BareGrid())
        self.aggregate_train(number, [answer(message) for message in instructions])


class _OnLists(legacy.FedAvg):
    def configure_fit(self, server_round, parameters, client_manager):
        sent = {node: self.pipeline.send(self.state, node)["arrays"] for node in self.nodes}
        return [(Proxy(str(node), node), common.FitIns(_listed(sent[node]), {})) for node in sent]

    def aggregate_fit(self, server_round, results, failures):
        replies = {
            proxy.node: ({"arrays": _numbered(one.parameters)}, one.num_examples) for proxy, one in results
        }
        self.pipeline.combine(self.state, replies)
        return None, {}

    def play(self, number, model):
        results = []
        for proxy, instruction in self.configure_fit(number, _listed(model), None):
            held, size = self.pipeline.step(proxy.node, number, {"arrays": _numbered(instruction.parameters)})
            results.append((proxy, common.FitRes(OK, _listed(held["arrays"]), size, {})))
        self.aggregate_fit(number, results, [])
