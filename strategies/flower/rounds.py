"""One exchange, from unpacked replies to the wrapped strategy's result."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from fedwarden.records import RoundRecord
from fedwarden.strategies.admission import Refused
from fedwarden.strategies.flower import inner_state
from fedwarden.strategies.flower.handover import hand_over, in_form_of
from fedwarden.strategies.flower.privacy import Privacy
from fedwarden.strategies.flower.reported_metrics import (
    EVALUATION_REACH,
    WIDE_REACH,
    MetricRules,
    Metrics,
    evaluation_sizes,
)
from fedwarden.strategies.flower.screening import Post, Reply, admissible, screen
from fedwarden.strategies.referee import Referee, Ruling
from fedwarden.strategies.updates import Arrays

Aggregate = Callable[[Mapping[int, Reply]], tuple[Arrays | None, Metrics]]
"""Calls the wrapped strategy on the cleared replies."""
T = TypeVar("T")


class Rounds:
    def __init__(self, inner: Any, referee: Referee, privacy: Privacy, same_metric_keys: bool) -> None:
        self._inner, self._referee, self._privacy = inner, referee, privacy
        self._training = MetricRules(
            WIDE_REACH, same_metric_keys, inner_state.option(inner, "train_loss_key")
        )
        self._evaluation = MetricRules(EVALUATION_REACH, same_metric_keys)

    def train(
        self, number: int, sent: Arrays, post: Post, aggregate: Aggregate
    ) -> tuple[Arrays, Metrics, RoundRecord]:
        for node in [n for n, reply in post.replies.items() if self._privacy.cannot_clip(reply.model, sent)]:
            del post.replies[node]
            post.refused[node] = "it returns the model unchanged, which Flower's clipping cannot take"
        post = screen(post, sent, self._training)
        before = inner_state.capture(self._inner)
        ruling = self._referee.judge(
            number,
            sent,
            {node: (reply.model, reply.size) for node, reply in post.replies.items()},
            refused=post.refused,
            remarks=post.remarks,
            absent=sorted(post.absent),
            carried=before,
        )
        for entry in ruling.record.clients:
            entry.reason = post.absent.get(entry.node_id, entry.reason)
        if ruling.repair:
            inner_state.restore(self._inner, ruling.repair.carried)
            if ruling.repair.edited:
                inner_state.adopt(self._inner, ruling.repair.model)
            return ruling.repair.model, {}, ruling.record
        if not ruling.models:
            return sent, {}, ruling.record
        model, metrics = self._aggregate(sent, post, ruling, aggregate, before)
        return model, metrics, ruling.record

    def evaluate(
        self, post: Post, aggregate: Callable[[Mapping[int, Reply]], T], notes: list[str]
    ) -> T | None:
        post = screen(admissible(post, {}), {}, self._evaluation)
        verdicts = {verdict.node_id: verdict for verdict in self._referee.verdicts()}
        for outcome, reasons in (("refused", post.refused), ("mended", post.remarks)):
            for node, reason in reasons.items():
                name = verdicts[node].name if node in verdicts else f"node {node}"
                notes.append(f"The evaluation from {name} was {outcome}: {reason}.")
        if not post.replies:
            return None
        sizes = {node: reply.size for node, reply in post.replies.items()}
        sizes = evaluation_sizes(sizes, verdicts, self._referee.settings)
        cleared = {node: replace(reply, size=sizes[node]) for node, reply in post.replies.items()}
        return hand_over(cleared, post, aggregate, lambda: None, notes)

    def _aggregate(
        self, sent: Arrays, post: Post, ruling: Ruling, aggregate: Aggregate, before: Any
    ) -> tuple[Arrays, Metrics]:
        def undo() -> None:
            inner_state.restore(self._inner, before)

        def weighed(replies: Mapping[int, Reply]) -> tuple[Arrays | None, Metrics]:
            sizes = self._privacy.calibrate({node: ruling.sizes[node] for node in replies})
            total = sum(sizes.values())
            for entry in ruling.record.clients:
                entry.weight = sizes.get(entry.node_id, 0) / total
                if entry.status == "used" and entry.node_id not in sizes:
                    entry.status, entry.reason = "refused", "the wrapped strategy failed with its reply"
            try:
                return aggregate({node: replace(reply, size=sizes[node]) for node, reply in replies.items()})
            finally:
                if not self._privacy.around:  # A wrapper around Warden has yet to add its noise.
                    self._privacy.relax()

        # In the order of arrival, in which the wrapped strategy alone would have summed them.
        used = (node for node in post.replies if node in ruling.models)
        cleared = {node: replace(post.replies[node], model=ruling.models[node]) for node in used}
        notes = ruling.record.notes
        model, metrics = hand_over(cleared, post, weighed, undo, notes) or (None, {})
        if model is None:
            notes.append(
                f"The wrapped strategy made no model of {len(cleared)} replies, so the old one stays."
            )
            return sent, metrics
        try:
            return in_form_of(sent, model), metrics
        except Refused as why:
            undo()
            notes.append(f"The wrapped strategy's result was dropped, and the old model stays: {why}.")
            return sent, metrics
