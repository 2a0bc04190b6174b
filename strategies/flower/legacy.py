"""Warden for `flwr.server.strategy` and `NumPyClient`."""

from typing import Any

import numpy as np
from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes, Parameters, Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvgM, Strategy

from fedwarden.errors import FedwardenError
from fedwarden.strategies.flower import inner_state
from fedwarden.strategies.flower.base import BaseWarden
from fedwarden.strategies.flower.exchanges import LOSS, LegacyExchange


class LegacyWarden(BaseWarden, Strategy):
    """What `Warden(inner)` gives for a legacy strategy. A verdict's name is the client's cid."""

    def __repr__(self) -> str:
        return f"Warden({self.inner!r})"

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        self._offset = self.last_round.round
        return self.inner.initialize_parameters(client_manager)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        number = self._open_round(server_round, parameters)
        for layer in inner_state.layers(self.inner):
            # FedAvgM stops unless it aggregated in round 1, which may have been lost.
            if number > 1 and isinstance(layer, FedAvgM) and layer.momentum_vector is None:
                layer.momentum_vector = [np.zeros_like(array) for array in self._model.values()]
        instructions = list(self.inner.configure_fit(number, parameters, client_manager))
        self._training = LegacyExchange(self.inner, "aggregate_fit", number, instructions)
        self._meet({proxy.cid: str(proxy.cid) for proxy, _ in instructions})
        self._sent_out = {id(instruction.parameters) for _, instruction in instructions}
        return instructions

    def aggregate_fit(
        self, server_round: int, results: list[tuple[ClientProxy, FitRes]], failures: list[Any]
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        # SecAgg+ puts one object in every result. Updates that are merely equal arrive as several.
        models = {id(result.parameters) for _, result in results}
        if self._training and len(results) > 1 and len(models) == 1 and not models & self._sent_out:
            raise FedwardenError(
                "Warden cannot work under secure aggregation (SecAgg+): the server sees only the sum of the "
                "updates, so no client can be judged. Use one or the other."
            )
        return self._train((results, failures))

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        sampled = self.inner.configure_evaluate(server_round + self._offset, parameters, client_manager)
        return [one for one in sampled if self._evaluates(one[0].cid)]

    def aggregate_evaluate(
        self, server_round: int, results: list[tuple[ClientProxy, EvaluateRes]], failures: list[Any]
    ) -> tuple[float | None, dict[str, Scalar]]:
        self._evaluating = LegacyExchange(self.inner, "aggregate_evaluate", server_round + self._offset, [])
        metrics = self._evaluate((results, failures))
        if (loss := metrics.pop(LOSS, None)) is not None:
            self._record_metrics({"loss": loss, **metrics})
        return loss, metrics

    def evaluate(self, server_round: int, parameters: Parameters) -> tuple[float, dict[str, Scalar]] | None:
        evaluation = self.inner.evaluate(server_round + self._offset, parameters)
        if evaluation is not None:
            figures = {"loss": evaluation[0], **evaluation[1]}
            self._record_metrics({f"server {key}": value for key, value in figures.items()})
        return evaluation
