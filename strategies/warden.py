"""The Flower strategy."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from logging import INFO, getLogger
from typing import Any, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedwarden.errors import FedwardenError
from fedwarden.strategies.flower.guard import Guard
from fedwarden.strategies.flower.legacy import LegacyWarden
from fedwarden.strategies.flower.mailroom import Mailroom
from fedwarden.strategies.flower.replies import to_record, views
from fedwarden.strategies.flower.reported_metrics import Metrics
from fedwarden.strategies.flower.screening import Reply
from fedwarden.strategies.guarded_grid import GuardedGrid
from fedwarden.strategies.updates import Arrays


class Warden(Guard, Strategy):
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

    Examples
    --------
    >>> strategy = Warden(FedAvg())
    >>> result = strategy.start(grid=grid, initial_arrays=arrays, num_rounds=40)
    >>> [verdict.name for verdict in strategy.verdicts() if verdict.excluded]
    """

    _SAME_METRIC_KEYS = True
    _training: Mailroom | None = None
    _evaluating: Mailroom | None = None

    @wraps(Guard.__init__, assigned=())  # type: ignore[misc]  # So that help() shows the parameters.
    def __new__(cls, inner: Any = None, *args: Any, **kwargs: Any) -> Any:
        if cls is Warden and hasattr(inner, "aggregate_fit"):
            return LegacyWarden(inner, *args, **kwargs)
        return super().__new__(cls)

    def summary(self) -> None:
        """Log Warden's settings and the wrapped strategy's."""
        getLogger("flwr").log(INFO, "\t├──> Warden: %s", self.referee.settings)
        self.inner.summary()

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Run Flower's loop for `num_rounds` more rounds, on a grid where no node can answer as another."""

        def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord | None:
            metrics = evaluate_fn(server_round, arrays) if evaluate_fn else None
            self._record_metrics(metrics)
            return metrics

        if getattr(type(self.inner), "start", Strategy.start) is not Strategy.start:
            self._say_once(f"{type(self.inner).__name__}.start is not called: Warden runs Flower's own loop.")
        self._begin_loop()
        self._in_start, finished = True, False
        try:
            configs = train_config, evaluate_config, evaluate_fn and evaluate
            result = super().start(
                cast(Grid, GuardedGrid(grid)), initial_arrays, num_rounds, timeout, *configs
            )
            finished = True
        finally:
            self._in_start = False
            if self._journal:
                self._journal.close(finished)
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Ask the clients that the wrapped strategy samples. The excluded still train, and are scored."""
        number = self._open_round(server_round, lambda: views(arrays))
        instructions = list(self.inner.configure_train(number, arrays, config, grid))
        self._training = Mailroom(self.inner, instructions, arrays)
        for node in grid.get_nodes() if hasattr(grid, "get_nodes") else ():
            if node.name and node.node_id in self._training.asked:
                self.referee.name(node.node_id, node.name)
        return instructions

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        """Judge the replies, and let the wrapped strategy aggregate those that pass.

        Returns
        -------
        tuple[ArrayRecord, MetricRecord]
            The model to go on with, which is the old one when no reply is usable and an earlier one
            after a repair, and the wrapped strategy's metrics with Warden's under `warden/`.
        """
        mailroom = self._training or Mailroom(self.inner, [])

        def aggregate(cleared: Mapping[int, Reply]) -> tuple[Arrays | None, Metrics]:
            arrays, metrics = self.inner.aggregate_train(server_round + self._offset, mailroom.pack(cleared))
            return views(arrays) if arrays else None, dict(metrics or {})

        model, metrics = self._train(server_round, mailroom.unpack(replies), aggregate)
        return to_record(model), MetricRecord(metrics)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Ask the clients that the wrapped strategy samples, less the excluded."""
        self._privacy.relax()
        sampled = self.inner.configure_evaluate(server_round + self._offset, arrays, config, grid)
        instructions = [one for one in sampled if not self.referee.is_excluded(one.metadata.dst_node_id)]
        self._evaluating = Mailroom(self.inner, instructions)
        return instructions

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """The wrapped strategy's metrics, with sizes audited and capped and far-out figures ignored."""
        if (mailroom := self._evaluating) is None:
            raise FedwardenError("Warden must see who is asked to evaluate: call configure_evaluate first")
        metrics = self._evaluate(
            mailroom.unpack(replies),
            lambda cleared: self.inner.aggregate_evaluate(
                server_round + self._offset, mailroom.pack(cleared)
            ),
        )
        self._record_metrics(metrics)
        return metrics
