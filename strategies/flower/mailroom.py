"""One exchange of the Message API: its replies unpacked for Warden, and packed again for the strategy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from logging import WARNING
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from fedwarden.strategies.admission import Refused, check_finite
from fedwarden.strategies.flower import inner_state
from fedwarden.strategies.flower.journal import say
from fedwarden.strategies.flower.replies import credit, lend, to_record, views
from fedwarden.strategies.flower.screening import Post, Reply
from fedwarden.strategies.updates import Arrays

_UNREACHED = (3, 4, 5)  # The error codes with which a Grid answers for a node that it lost.
_ONLY_READING = {
    f"flwr.serverapp.strategy.{name}"
    for name in ("fedavg", "fedavgm", "fedadam", "fedyogi", "fedadagrad", "fedmedian", "multikrum")
}


class Mailroom:
    def __init__(
        self, strategy: Any, instructions: Sequence[Message], model: ArrayRecord | None = None
    ) -> None:
        """`model` is the one that the instructions carry to be trained. An evaluation has none."""
        self.asked = {message.metadata.dst_node_id: message for message in instructions}
        self._trains = model is not None
        names = (name for one in instructions[:1] for name, record in one.content.items() if record is model)
        self._model_key = next(names, inner_state.option(strategy, "arrayrecord_key", "arrays"))
        self._weighted_by = inner_state.option(strategy, "weighted_by_key")
        self._size_key = self._weighted_by or "num-examples"
        self._pack = lend if strategy.aggregate_train.__module__ in _ONLY_READING else to_record

    def unpack(self, replies: Iterable[Message]) -> Post:
        replies = list(replies)
        credited = credit(list(self.asked.values()), replies)
        if strays := len(replies) - len(credited):
            say(WARNING, f"{strays} replies answer no instruction of this round, or repeat another")
        post = Post(absent={node: "" for node in self.asked if node not in credited})
        for node, message in credited.items():
            if not message.has_error():
                try:
                    post.replies[node] = self._read(message.content)
                except Refused as why:
                    post.refused[node] = str(why)
            elif message.error.code in _UNREACHED:
                post.absent[node] = f"{message.error.reason!r:.200}"
            else:
                post.refused[node] = f"error {message.error.reason!r:.200}"
        unsized = sum(reply.size is None for reply in post.replies.values())
        if self._weighted_by is None and 2 * unsized > len(post.replies):  # The strategy weighs all alike.
            post.replies = {node: replace(reply, size=1) for node, reply in post.replies.items()}
        return post

    def pack(self, cleared: Mapping[int, Reply]) -> list[Message]:
        return [Message(self._content(reply), reply_to=self.asked[n]) for n, reply in cleared.items()]

    def _content(self, reply: Reply) -> RecordDict:
        """In records of its own, since FedMedian takes them apart."""
        received = reply.received
        content = RecordDict(dict(received.items()))
        if self._trains:
            content[self._model_name(received)] = self._pack(reply.model)
        if (name := self._size_name(received)) is not None:
            size = {self._size_key: reply.size} if self._size_key in received[name] else {}
            content[name] = MetricRecord(reply.metrics | size)
        return content

    def _read(self, content: RecordDict) -> Reply:
        model_name = self._model_name(content) if self._trains else None
        size_name = self._size_name(content)
        model: Arrays = {}
        metrics: dict[str, Any] = {}
        records, extras = [], set[Any]()
        for name, record in content.items():
            if not isinstance(record, ArrayRecord):
                if name == size_name:
                    metrics = dict(record.items())
                else:
                    extras.update((name, key, type(value)) for key, value in record.items())
            elif not self._trains:
                continue
            elif name == model_name:
                model = views(record)
            else:
                for key, array in views(record).items():
                    check_finite(key, array)
                    extras.add((name, key, array.shape))
            if not isinstance(record, ConfigRecord):
                records.append(f"{'arrays' if isinstance(record, ArrayRecord) else 'metrics'} {name!r}")
        size = metrics.pop(self._size_key, None)
        return Reply(content, size, metrics, model, tuple(sorted(records)), frozenset(extras))

    def _model_name(self, content: RecordDict) -> str:
        names = [name for name, record in content.items() if isinstance(record, ArrayRecord)]
        if not names:
            raise Refused("it holds no ArrayRecord")
        return self._model_key if self._model_key in names else min(names)

    def _size_name(self, content: RecordDict) -> str | None:
        names = [name for name, record in content.items() if isinstance(record, MetricRecord)]
        return min(names, key=lambda name: (self._size_key not in content[name], name), default=None)
