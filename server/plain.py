"""A Flower strategy as fedwarden's server uses it: with or without a defence, it makes a model that runs."""

from collections.abc import Iterable
from logging import WARNING
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid

from fedwarden.errors import FedwardenError
from fedwarden.instruction import ARRAYS, METRICS, SIZE
from fedwarden.journal import say
from fedwarden.strategies.admission import Refused, admit, cast
from fedwarden.strategies.buffers import find_buffers, find_statistics
from fedwarden.strategies.flower.aggregation import mean_of
from fedwarden.strategies.flower.exchanges import MessageExchange
from fedwarden.strategies.flower.replies import Reply, to_record, usable, views


class Plain:
    """Believes every reply that has the model's form, and keeps statistics away from a server's optimiser.

    Momentum carries a variance past zero, and Adam's steps are longer than a small variance is wide.
    """

    stateless = True

    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy
        self.replies: list[Reply] = []
        """Those of the last round, for its record."""

    def __getattr__(self, name: str) -> Any:
        if name in ("configure_evaluate", "aggregate_evaluate", "summary"):
            return getattr(self.strategy, name)
        raise AttributeError(name)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._sent = views(arrays)
        instructions = list(self.strategy.configure_train(server_round, arrays, config, grid))
        self._exchange = MessageExchange(self.strategy, "aggregate_train", server_round, instructions)
        return instructions

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, None]:
        self.replies = self._exchange.read(replies, int)
        for reply in usable(self.replies):
            self._admit(reply)
        if not (believed := usable(self.replies)):
            if server_round == 1 and (refused := [one for one in self.replies if one.received]):
                raise FedwardenError(f"no reply of the first round can be used: {refused[0].remarks[0]}")
            return to_record(self._sent), None
        made, _ = self._exchange.pass_on(self.strategy, self._exchange.rebuilt(believed))
        model = {**self._sent, **(views(made) if made else {})}
        if getattr(self.strategy, "server_opt", False) or hasattr(self.strategy, "beta_1"):
            models, sizes = [one.arrays[ARRAYS] for one in believed], [one.size for one in believed]
            model |= {key: mean_of(key, models, sizes) for key in find_buffers(self._sent)}
        model |= {key: model[key].clip(0) for key in find_statistics(self._sent)}
        return to_record({key: _settled(key, model[key], sent) for key, sent in self._sent.items()}), None

    def _admit(self, reply: Reply) -> None:
        try:
            admitted = admit(reply.arrays.get(ARRAYS, {}), reply.size, self._sent)
        except Refused as why:
            return reply.refuse(why)
        reply.arrays, reply.size = {ARRAYS: admitted.arrays}, admitted.size
        reply.metrics, reply.other = {}, {METRICS: MetricRecord({SIZE: admitted.size})}


def _settled(key: str, array: np.ndarray, sent: np.ndarray) -> np.ndarray:
    """In the model's dtype. No reply held a new infinity, so one in the result is the strategy's doing."""
    if (np.isfinite(array := cast(array, sent.dtype)) | ~np.isfinite(sent)).all():
        return array
    say(WARNING, f"the strategy made array {key!r} infinite, so it keeps its old values")
    return sent
