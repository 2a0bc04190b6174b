"""One exchange with the clients, in either of Flower's APIs: what each was sent, and what came back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.common import Parameters

from fedwarden.errors import FedwardenError
from fedwarden.strategies.admission import Refused
from fedwarden.strategies.flower.inner_state import is_flowers, layers, option
from fedwarden.strategies.flower.replies import (
    NODE_LOST,
    Metrics,
    Reply,
    credit,
    lend,
    to_parameters,
    to_record,
    views,
)
from fedwarden.strategies.updates import Arrays

LOSS = "the loss"  # Its place among the metrics of a legacy evaluation.
_UNREACHED = (3, 4, NODE_LOST)  # The error codes with which a Grid answers for a node that it lost.
_ONLY_READING = ("fedavg", "fedavgm", "fedadam", "fedyogi", "fedadagrad", "fedmedian", "multikrum")


class Exchange(ABC):
    averages = False
    """Whether nothing but Flower's weighted mean reads the metrics."""

    def __init__(self, inner: Any, step: str, number: int) -> None:
        """`step` names the strategy's method that takes the replies of round `number`."""
        self.inner, self.step, self.number = inner, step, number
        self.trains = step != "aggregate_evaluate"
        # Flower's own strategies take one form of reply, and broadcast or cut off any other.
        self.one_form = is_flowers(getattr(type([*layers(inner)][-1]), step, None))
        self.sent: dict[Any, dict[str, Arrays]] = {}
        self._distinct: list[tuple[Any, Arrays]] = []

    @abstractmethod
    def read(self, delivered: Any, id_of: Callable[[Any], int]) -> list[Reply]:
        """A reply for each node that was asked, in the order of arrival. `id_of` gives a node's client."""

    @abstractmethod
    def rebuilt(self, replies: Sequence[Reply]) -> Any:
        """These replies as Flower would deliver them."""

    @abstractmethod
    def pass_on(self, methods: Any, delivered: Any) -> tuple[Any, Metrics]:
        """The model, if any, and the metrics that the strategy, whose `methods` these are, makes."""

    @abstractmethod
    def pack(self, model: Arrays) -> Any: ...

    def _note(self, node: Any, records: Iterable[tuple[str, Any]]) -> None:
        if node in self.sent:
            raise FedwardenError(f"Warden judges one reply of a client a round, but {node} is asked twice")
        self.sent[node] = {name: self._views(record) for name, record in records if self.trains}

    def _views(self, record: Any) -> Arrays:
        for known, arrays in self._distinct:
            if known is record or known == record:
                return arrays
        self._distinct.append((record, readable(record)))
        return self._distinct[-1][1]


def readable(model: Any) -> Arrays:
    try:
        return views(model)
    except Refused as why:
        raise FedwardenError(
            f"Warden cannot read the model that is sent out: {why}. Send NumPy arrays of real numbers"
        ) from None


class MessageExchange(Exchange):
    def __init__(self, inner: Any, step: str, number: int, instructions: Sequence[Message]) -> None:
        super().__init__(inner, step, number)
        self._asked = {message.metadata.dst_node_id: message for message in instructions}
        self._size_key = option(inner, "weighted_by_key", "num-examples")
        module = getattr(getattr(type(inner), step, None), "__module__", "")
        self._pack = lend if module.removeprefix("flwr.serverapp.strategy.") in _ONLY_READING else to_record
        mean = getattr(inner, step.removeprefix("aggregate_") + "_metrics_aggr_fn", None)
        self.averages = self.one_form and is_flowers(mean)
        model = option(inner, "arrayrecord_key", "arrays")
        for message in instructions:
            records = sorted(message.content.array_records.items(), key=lambda item: item[0] != model)
            self._note(message.metadata.dst_node_id, records)

    def read(self, delivered: Iterable[Message], id_of: Callable[[Any], int]) -> list[Reply]:
        credited = credit(list(self._asked.values()), delivered)
        replies = []
        for node in credited | self._asked:
            replies.append(reply := Reply(id_of(node), self.sent[node]))
            if (message := credited.get(node)) is None:
                reply.status = "absent"
            elif not message.has_error():
                self._read(reply, message)
            elif message.error.code in _UNREACHED:
                reply.status, reply.remarks = "absent", [f"{message.error.reason!r:.200}"]
            else:
                reply.refuse(f"error {message.error.reason!r:.200}")
        answers = [reply for reply in replies if reply.status == "used"]
        if not self.one_form and 2 * sum(reply.size is None for reply in answers) > len(answers):
            for reply in answers:  # The strategy weighs all alike.
                reply.size = 1
        return replies

    def rebuilt(self, replies: Sequence[Reply]) -> list[Message]:
        asked = self._asked
        return [Message(self._content(r), reply_to=asked[r.received.metadata.src_node_id]) for r in replies]

    def pass_on(self, methods: Any, delivered: list[Message]) -> tuple[Any, Metrics]:
        result = getattr(methods, self.step)(self.number, delivered)
        model, metrics = result if self.trains else (None, result)
        return model, dict(metrics or {})

    def pack(self, model: Arrays) -> ArrayRecord:
        return to_record(model)

    def _read(self, reply: Reply, message: Message) -> None:
        reply.received, content = message, message.content
        reply.other = {name: one for name, one in content.items() if not isinstance(one, ArrayRecord)}
        if (name := self._sized(reply)) is not None:
            reply.metrics = dict(reply.other[name].items())
            reply.size = reply.metrics.pop(self._size_key, None)
        try:
            reply.arrays = {n: views(one) for n, one in content.items() if isinstance(one, ArrayRecord)}
            if self.trains and not reply.arrays:
                raise Refused("it holds no ArrayRecord")
        except Refused as why:
            reply.refuse(why)

    def _content(self, reply: Reply) -> RecordDict:
        """In records of its own, since FedMedian takes them apart."""
        records = {name: self._pack(arrays) for name, arrays in reply.arrays.items()} | reply.other
        if (name := self._sized(reply)) is not None:
            size = {self._size_key: reply.size} if self._size_key in records[name] else {}
            records[name] = MetricRecord(reply.metrics | size)
        return RecordDict(records)

    def _sized(self, reply: Reply) -> str | None:
        names = [name for name, record in reply.other.items() if isinstance(record, MetricRecord)]
        return min(names, key=lambda name: (self._size_key not in reply.other[name], name), default=None)


class LegacyExchange(Exchange):
    def __init__(self, inner: Any, step: str, number: int, instructions: Sequence[tuple[Any, Any]]) -> None:
        super().__init__(inner, step, number)
        self._failures: list[Any] = []
        for proxy, instruction in instructions:
            self._note(proxy.cid, [("", instruction.parameters)])

    def read(self, delivered: tuple[list[Any], list[Any]], id_of: Callable[[Any], int]) -> list[Reply]:
        results, self._failures = delivered
        replies, usual = [], next(iter(self.sent.values()), {})
        for proxy, result in results:
            sent, metrics = self.sent.get(proxy.cid, usual), dict(result.metrics or {})
            reply = Reply(id_of(proxy.cid), sent, (proxy, result), {}, result.num_examples, metrics)
            try:
                reply.arrays = {"": views(result.parameters)} if self.trains else {}
            except Refused as why:
                reply.refuse(why)
            reply.metrics |= {} if self.trains else {LOSS: result.loss}
            replies.append(reply)
        failed = {one[0].cid: one[1].status.message for one in self._failures if isinstance(one, tuple)}
        for cid in self.sent.keys() - {proxy.cid for proxy, _ in results}:
            replies.append(Reply(id_of(cid), self.sent[cid], status="absent"))
            if cid in failed:
                replies[-1].refuse(f"error {failed[cid]!r:.200}")
        return replies

    def rebuilt(self, replies: Sequence[Reply]) -> tuple[list[Any], list[Any]]:
        results = []
        for reply in replies:
            (proxy, result), metrics = reply.received, dict(reply.metrics)
            own = (
                {"parameters": to_parameters(reply.arrays[""])}
                if self.trains
                else {"loss": metrics.pop(LOSS)}
            )
            results.append((proxy, replace(result, num_examples=reply.size, metrics=metrics, **own)))
        return results, self._failures

    def pass_on(self, methods: Any, delivered: tuple[list[Any], list[Any]]) -> tuple[Any, Metrics]:
        first, metrics = getattr(methods, self.step)(self.number, *delivered)
        return (first, dict(metrics or {})) if self.trains else (None, dict(metrics or {}) | {LOSS: first})

    def pack(self, model: Arrays) -> Parameters:
        return to_parameters(model)
