"""Between Flower's messages and plain arrays: who sent a reply, and whether it has its peers' form."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flwr.app import Array, ArrayRecord, Message, Metadata, MetricRecord, RecordDict

from fedwarden.strategies.admission import Refused, check_finite, decode
from fedwarden.strategies.updates import Arrays

Metrics = dict[str, Any]
_Form = tuple[tuple[str, ...], tuple[str, ...]]


def credit(instructions: Sequence[Message], replies: Iterable[Message]) -> dict[int, Message]:
    """At most one reply for each node, by where its instruction went rather than by the sender it names."""
    asked = {message.metadata.dst_node_id for message in instructions}
    by_id = {m.metadata.message_id: m.metadata.dst_node_id for m in instructions if m.metadata.message_id}
    credited: dict[int, Message] = {}
    for reply in replies:
        named = reply.metadata.src_node_id
        node = by_id.get(reply.metadata.reply_to_message_id) if by_id else named
        if node is not None and node in asked:
            credited.setdefault(node, reply)
    return credited


def sent_by(
    node: int, reply: Message, content: RecordDict | None = None, reply_to: str | None = None
) -> Message:
    """`reply` with its true sender, and optionally other content."""
    old = reply.metadata
    metadata = Metadata(
        run_id=old.run_id,
        message_id=old.message_id,
        src_node_id=node,
        dst_node_id=old.dst_node_id,
        reply_to_message_id=reply_to or old.reply_to_message_id,
        group_id=old.group_id,
        created_at=old.created_at,
        ttl=old.ttl,
        message_type=old.message_type,
    )
    if reply.has_error():
        return Message(error=reply.error, metadata=metadata)  # type: ignore[call-overload]
    return Message(content=reply.content if content is None else content, metadata=metadata)  # type: ignore[call-overload]


def well_formed(
    replies: Mapping[int, Message], model_key: str | None
) -> tuple[dict[int, RecordDict], dict[int, str]]:
    """The contents that have the same records as most, and why each other reply is refused."""
    refused = {n: f"it sent an error: {r.error.reason!s:.200}" for n, r in replies.items() if r.has_error()}
    forms = {node: _form(reply.content) for node, reply in replies.items() if node not in refused}
    usable = Counter(form for form in forms.values() if form[1] and (form[0] or model_key is None))
    usual = max(usable, key=lambda f: (usable[f], model_key in f[0], -len(f[0] + f[1]), f), default=None)
    for node, form in forms.items():
        if form != usual:
            expected = f"not {_describe(usual)}" if usual else "which is not enough"
            refused[node] = f"it holds {_describe(form)}, {expected}"
    return {node: reply.content for node, reply in replies.items() if node not in refused}, refused


def model_record(content: RecordDict, model_key: str) -> str:
    return model_key if model_key in content.array_records else min(content.array_records)


def size_record(content: RecordDict, size_key: str) -> str:
    return min(content.metric_records, key=lambda name: (size_key not in content.metric_records[name], name))


def views(record: ArrayRecord) -> Arrays:
    for key, array in record.items():
        if array.stype != "numpy.ndarray":
            raise Refused(f"array {key!r:.60} is not serialised by NumPy")
    return {key: decode(key, array.data) for key, array in record.items()}


def read_model(content: RecordDict, model_key: str) -> Arrays:
    """The model in a reply. Any other array record must at least be readable and finite."""
    name = model_record(content, model_key)
    for other in content.array_records.keys() - {name}:
        for key, array in views(content.array_records[other]).items():
            check_finite(key, array)
    return views(content.array_records[name])


def to_record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({key: Array(array) for key, array in arrays.items()})


def align_metrics(metrics: Mapping[int, Metrics], size_key: str) -> dict[int, str]:
    """Give all the metrics that most have, in place, since Flower stops on any difference.

    A missing or unusable value becomes the others' median. Returns what was mended, by node.
    """
    shapes = {
        node: {(k, _length(v)) for k, v in own.items() if k != size_key} for node, own in metrics.items()
    }
    counts = Counter(shape for own in shapes.values() for shape in own if shape[1] != -1)
    usual = {shape for shape, count in counts.items() if 2 * count > len(metrics)}
    mended = {node: sorted({key for key, _ in own ^ usual}) for node, own in shapes.items() if own != usual}
    for node, keys in mended.items():
        for key in keys:
            metrics[node].pop(key, None)
    for key, length in usual:
        if lacking := [node for node in mended if key not in metrics[node]]:
            known = [own[key] for own in metrics.values() if key in own]
            columns = [known] if length is None else zip(*known, strict=True)
            middle = [float(statistics.median(column)) for column in columns]
            for node in lacking:
                metrics[node][key] = middle[0] if length is None else middle
    return {
        node: f"its metrics {keys!s:.80} differ from its peers' and were ignored"
        for node, keys in mended.items()
    }


def with_metrics(content: RecordDict, name: str, metrics: Metrics) -> RecordDict:
    """A copy of `content` that the wrapped strategy may take apart, as Flower's median does."""
    copy = RecordDict(dict(content.items()))
    for key, record in content.array_records.items():
        copy[key] = ArrayRecord(dict(record.items()))
    copy[name] = MetricRecord(metrics)
    return copy


def _form(content: RecordDict) -> _Form:
    return tuple(sorted(content.array_records)), tuple(sorted(content.metric_records))


def _describe(form: _Form) -> str:
    return f"array records {list(form[0])!s:.80} and metric records {list(form[1])!s:.80}"


def _length(value: Any) -> int | None:
    """None for a number, the length of a list, and −1 for anything that is not finite."""
    numbers = value if isinstance(value, list) else [value]
    if not all(isinstance(n, int | float) and abs(n) < 1e300 and math.isfinite(n) for n in numbers):
        return -1
    return len(value) if isinstance(value, list) else None
