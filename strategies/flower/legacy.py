"""Warden for `flwr.server.strategy` and `NumPyClient`."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes, Parameters, Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvgM, Strategy

from fedwarden.errors import FedwardenError
from fedwarden.strategies.admission import Refused
from fedwarden.strategies.flower import inner_state
from fedwarden.strategies.flower.guard import Guard
from fedwarden.strategies.flower.privacy import SECURE_AGGREGATION
from fedwarden.strategies.flower.replies import from_parameters, to_parameters
from fedwarden.strategies.flower.reported_metrics import Metrics
from fedwarden.strategies.flower.screening import Post, Reply
from fedwarden.strategies.updates import Arrays

_NODE_ID = re.compile(r"0|[1-9][0-9]{0,19}")
_LOSS = "the loss"  # Its place among an evaluation's metrics while they are checked.


def node_id_of(cid: object) -> int:
    """A cid that is a node's id is read as such. Any other text gets an id of its own that stays the same."""
    text = str(cid)
    if _NODE_ID.fullmatch(text):
        return int(text)
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:8]) >> 1


class LegacyWarden(Guard, Strategy):
    """What `Warden(inner)` gives for a legacy strategy. A verdict's name is the client's cid."""

    _SAME_METRIC_KEYS = False
    _asked: Iterable[int] = ()
    _sent_parameters: Parameters | None = None

    def __repr__(self) -> str:
        return f"Warden({self.inner!r})"

    def exclude(self, node_id: int | str, reason: str) -> None:
        """Keep a client, given by id or cid, out of the model until `readmit`."""
        super().exclude(node_id_of(node_id), reason)

    def readmit(self, node_id: int | str, reason: str) -> None:
        """Let a client, given by id or cid, back in. It is judged afresh."""
        super().readmit(node_id_of(node_id), reason)

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        self._begin_loop()
        return self.inner.initialize_parameters(client_manager)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        number = self._open_round(server_round, lambda: from_parameters(parameters))
        for layer in inner_state.layers(self.inner):
            # FedAvgM stops unless it aggregated in round 1, which a repair or a lost round undoes.
            if number > 1 and isinstance(layer, FedAvgM) and layer.momentum_vector is None:
                layer.momentum_vector = [np.zeros_like(one) for one in from_parameters(parameters).values()]
        instructions = list(self.inner.configure_fit(number, parameters, client_manager))
        self._asked, self._sent_parameters = [self._named(proxy) for proxy, _ in instructions], parameters
        return instructions

    def aggregate_fit(
        self, server_round: int, results: list[tuple[ClientProxy, FitRes]], failures: list[Any]
    ) -> tuple[Parameters, dict[str, Scalar]]:
        # SecAgg+ puts one object in every result. Updates that are merely equal arrive as several.
        models = {id(result.parameters) for _, result in results}
        if len(results) > 1 and len(models) == 1 and id(self._sent_parameters) not in models:
            raise FedwardenError(SECURE_AGGREGATION)
        post = self._unpack(results, failures, self._asked)
        # A privacy wrapper skips a round with any failure for fear of too little noise, which Warden sees to.
        if self._privacy.inside and inner_state.option(self.inner, "accept_failures", True):
            failures = []

        def aggregate(cleared: Mapping[int, Reply]) -> tuple[Arrays | None, Metrics]:
            packed = [_pack(reply, parameters=to_parameters(reply.model)) for reply in cleared.values()]
            parameters, metrics = self.inner.aggregate_fit(server_round + self._offset, packed, failures)
            return from_parameters(parameters) or None if parameters else None, dict(metrics or {})

        model, metrics = self._train(server_round, post, aggregate)
        return to_parameters(model), metrics

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        self._privacy.relax()
        sampled = self.inner.configure_evaluate(server_round + self._offset, parameters, client_manager)
        return [one for one in sampled if not self.referee.is_excluded(node_id_of(one[0].cid))]

    def aggregate_evaluate(
        self, server_round: int, results: list[tuple[ClientProxy, EvaluateRes]], failures: list[Any]
    ) -> tuple[float | None, dict[str, Scalar]]:
        def aggregate(cleared: Mapping[int, Reply]) -> tuple[float | None, dict[str, Scalar]]:
            packed = [_pack(reply, loss=reply.metrics[_LOSS]) for reply in cleared.values()]
            return self.inner.aggregate_evaluate(server_round + self._offset, packed, failures)

        loss, metrics = self._evaluate(self._unpack(results, failures, ()), aggregate) or (None, {})
        if loss is not None:
            self._record_metrics({"loss": loss, **metrics})
        return loss, metrics

    def evaluate(self, server_round: int, parameters: Parameters) -> tuple[float, dict[str, Scalar]] | None:
        evaluation = self.inner.evaluate(server_round + self._offset, parameters)
        if evaluation is not None:
            self._record_metrics(
                {f"server {k}": v for k, v in {"loss": evaluation[0], **evaluation[1]}.items()}
            )
        return evaluation

    def _named(self, proxy: ClientProxy) -> int:
        self.referee.name(node := node_id_of(proxy.cid), str(proxy.cid))
        return node

    def _unpack(self, results: list[Any], failures: list[Any], asked: Iterable[int]) -> Post:
        post = Post()
        for proxy, result in results:
            node = self._named(proxy)
            try:
                if node in post.replies or node in post.refused:
                    raise Refused("two replies came in its name")
                fits = isinstance(result, FitRes)
                metrics = dict(result.metrics or {}) | ({} if fits else {_LOSS: result.loss})
                model = from_parameters(result.parameters) if fits else {}
                post.replies[node] = Reply((proxy, result), result.num_examples, metrics, model)
            except Refused as why:
                post.replies.pop(node, None)
                post.refused[node] = str(why)
        for proxy, result in (failure for failure in failures if isinstance(failure, tuple)):
            if (node := self._named(proxy)) not in post.replies:
                post.refused[node] = f"error {result.status.message!r:.200}"
        post.absent = {node: "" for node in asked if node not in post.replies and node not in post.refused}
        return post


def _pack(reply: Reply, **fields: Any) -> tuple[ClientProxy, Any]:
    proxy, result = reply.received
    metrics = {key: value for key, value in reply.metrics.items() if key != _LOSS}
    return proxy, replace(result, num_examples=reply.size, metrics=metrics, **fields)
