"""The Flower strategy."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from logging import INFO, getLogger
from types import SimpleNamespace
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedwarden.errors import FedwardenError
from fedwarden.strategies.flower.base import BaseWarden
from fedwarden.strategies.flower.exchanges import MessageExchange
from fedwarden.strategies.flower.legacy import LegacyWarden
from fedwarden.strategies.guarded_grid import GuardedGrid

_STEPS = ("configure_train", "aggregate_train", "configure_evaluate", "aggregate_evaluate")


class Warden(BaseWarden, Strategy):
    """Wrap a Flower strategy, and keep poisoned updates and overstated sizes away from it.

    With nobody flagged, capped or clipped, the model is the wrapped strategy's own.

    Parameters
    ----------
    inner : Strategy
        From `flwr.serverapp.strategy`, or from `flwr.server.strategy`, in which case the result is a
        strategy of that API. It still samples the clients and aggregates.
    settings : WardenSettings (default: None)
        The defaults need no threshold, attacker count or data on the server.
    seed : int (default: None)
        The secret behind Warden's random choices. None draws one.
    detectors : Sequence[Detector] (default: ())
        Tests of your own. Their evidence votes like that of the built-in ones.
    accuracy : Callable[[ArrayRecord], float] (default: None)
        A model's accuracy on the server's own data, for the detectors that use it.
    on_round : Callable[[RoundRecord], None] (default: None)
        Called after each round's aggregation, with its scores and events.
    out : Path | str (default: None)
        A new folder for the run's records and its report. Without it no file is written.
    identities : Mapping[int | str, str] (default: None)
        A lasting name for each node id or cid, so that verdicts survive new ids. It is read in each round.

    Examples
    --------
    >>> strategy = Warden(FedAvg())
    >>> result = strategy.start(grid=grid, initial_arrays=arrays, num_rounds=40)
    >>> [verdict.name for verdict in strategy.verdicts() if verdict.excluded]
    """

    _grid: "_WatchedGrid | None" = None

    @wraps(BaseWarden.__init__, assigned=())  # type: ignore[misc]  # So that help() shows the parameters.
    def __new__(cls, inner: Any = None, *args: Any, **kwargs: Any) -> Any:
        if cls is Warden and hasattr(inner, "aggregate_fit"):
            return LegacyWarden(inner, *args, **kwargs)
        return super().__new__(cls)

    def summary(self) -> None:
        """Log Warden's settings and the wrapped strategy's."""
        getLogger("flwr").log(INFO, "\t├──> Warden: %s", self.referee.settings)
        self.inner.summary()

    def start(self, grid: Grid, *args: Any, **kwargs: Any) -> Result:
        """Run the wrapped strategy's `start`, on a grid where no node can answer as another.

        The arguments are that method's. Its rounds follow those that Warden has seen.
        """
        own = getattr(type(self.inner), "start", Strategy.start) is not Strategy.start
        loop = self.inner.start if own else partial(Strategy.start, self)
        call = inspect.signature(loop).bind(guarded := _WatchedGrid(grid), *args, **kwargs)
        for named in (call.arguments, *(one for one in call.arguments.values() if type(one) is dict)):
            if evaluate_fn := named.get("evaluate_fn"):
                named["evaluate_fn"] = partial(self._recorded, evaluate_fn)
        self._offset, self._grid, self._in_start, finished = self.last_round.round, guarded, True, False
        try:
            with self._standing_in(_STEPS if own else ()):
                result = loop(*call.args, **call.kwargs)
            guarded.expect(None)
            failed = [entry.reason for entry in self.last_round.clients if entry.status == "refused"]
            if failed and not self._trained and not self._observes:
                raise FedwardenError(f"no reply could be used, so nothing was trained: {failed[0]}")
            finished = True
        finally:
            self._grid, self._in_start = None, False
            if self._journal:
                self._journal.close(finished)
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Ask the clients that the wrapped strategy samples. The excluded still train, and are scored."""
        number = self._open_round(server_round, arrays)
        instructions = list(self._methods.configure_train(number, arrays, config, grid))
        self._training = MessageExchange(self.inner, "aggregate_train", number, instructions)
        if self._grid:
            self._grid.expect(number)
        names = {node.node_id: node.name for node in getattr(grid, "get_nodes", list)()}
        self._meet({node: names.get(node) or None for node in self._training.sent})
        return instructions

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        """Judge the replies, and let the wrapped strategy aggregate those that pass.

        Returns
        -------
        tuple[ArrayRecord, MetricRecord]
            The model to go on with, which is the old one when no reply is usable, and the wrapped
            strategy's metrics with Warden's under `warden/`.
        """
        if self._grid:
            self._grid.judged = True
        model, metrics = self._train(list(replies))
        return model, MetricRecord(metrics)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Ask the clients that the wrapped strategy samples, less the excluded."""
        number = server_round + self._offset
        sampled = self._methods.configure_evaluate(number, arrays, config, grid)
        instructions = [one for one in sampled if self._evaluates(one.metadata.dst_node_id)]
        self._evaluating = MessageExchange(self.inner, "aggregate_evaluate", number, instructions)
        return instructions

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """The wrapped strategy's metrics, with sizes audited and capped and far-out figures dropped."""
        self._record_metrics(metrics := self._evaluate(list(replies)))
        return MetricRecord(metrics) if metrics else None

    def _recorded(self, evaluate_fn: Any, *args: Any, **kwargs: Any) -> Any:
        metrics = evaluate_fn(*args, **kwargs)
        self._record_metrics(metrics if isinstance(metrics, Mapping) else None)
        return metrics

    @contextmanager
    def _standing_in(self, steps: Sequence[str]) -> Iterator[None]:
        """A strategy's own `start` calls its own steps, so for that time Warden's take their place."""
        own, before = {step: getattr(self.inner, step) for step in steps}, dict(vars(self.inner))
        self._methods = SimpleNamespace(**own) if steps else self.inner
        vars(self.inner).update({step: getattr(self, step) for step in steps})
        try:
            yield
        finally:
            self._methods = self.inner
            for step in steps:
                del vars(self.inner)[step]
            vars(self.inner).update({step: before[step] for step in steps if step in before})


class _WatchedGrid(GuardedGrid):
    """Stops a `start` that has the clients train, and does not bring their replies to Warden."""

    judged = False
    _round: int | None = None

    def expect(self, number: int | None) -> None:
        """The round that is configured now, or None at the end."""
        if self._round not in (None, number):
            self._require_judged()
        self._round = number

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return super().push_messages(self._watched(messages))

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return super().send_and_receive(self._watched(messages), timeout=timeout)

    def _watched(self, messages: Iterable[Message]) -> list[Message]:
        messages = list(messages)
        if self._round is None and any(one.metadata.message_type.startswith("train") for one in messages):
            self._require_judged()
        return messages

    def _require_judged(self) -> None:
        if not self.judged:
            raise FedwardenError(
                "Warden cannot guard this strategy's `start`: let it call self.configure_train, and pass "
                "the replies to self.aggregate_train"
            )
