"""A client's reply, and the way between Flower's messages and plain arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import numpy as np
from flwr.app import Array, ArrayRecord, Error, Message
from flwr.common import Parameters

from fedwarden.strategies.admission import Refused
from fedwarden.strategies.flower.npy import decode, encode
from fedwarden.strategies.updates import Arrays

NODE_LOST = 5
"""Flower's error code for a node that went offline."""
_NUMPY = "numpy.ndarray"
_dtype_name = cache(str)

Metrics = dict[str, Any]


@dataclass
class Reply:
    """What came back from one client that was asked, in either of Flower's APIs."""

    client: int
    sent: dict[str, Arrays]
    """By record, the model's first. Clients that were sent equal arrays share one object for them."""
    received: Any = None
    """As Flower delivered it. None where only an error came, or nothing."""
    arrays: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    """By record."""
    size: Any = None
    metrics: Metrics = field(default_factory=dict)
    other: dict[str, Any] = field(default_factory=dict)
    """By name, the records that hold no arrays."""
    status: Literal["used", "refused", "absent"] = "used"
    remarks: list[str] = field(default_factory=list)
    """What had to be mended, or why it is not used."""

    def refuse(self, why: object) -> None:
        self.status, self.remarks = "refused", [str(why)]


def usable(replies: Iterable[Reply]) -> list[Reply]:
    return [reply for reply in replies if reply.status == "used"]


def views(record: ArrayRecord | Parameters) -> dict[str, np.ndarray]:
    """The arrays, read-only and without a copy. In the legacy API their keys are their places."""
    if isinstance(record, Parameters):
        return {str(place): decode(str(place), tensor) for place, tensor in enumerate(record.tensors)}
    for key, array in record.items():
        if array.stype != _NUMPY:
            raise Refused(f"array {key!r:.60} is not serialised by NumPy")
    return {key: decode(key, array.data) for key, array in record.items()}


def to_record(arrays: Arrays) -> ArrayRecord:
    return _filled({key: _array(Array, array, data=encode(array)) for key, array in arrays.items()})


def to_parameters(arrays: Arrays) -> Parameters:
    return Parameters([encode(array) for array in arrays.values()], _NUMPY)


def lend(arrays: Arrays) -> ArrayRecord:
    """A record that is not decoded again, for a strategy that is known to only read it and then drop it."""
    return _filled({key: _array(_Lent, array, _array=array) for key, array in arrays.items()})


def credit(instructions: Sequence[Message], replies: Iterable[Message]) -> dict[int, Message]:
    """At most one reply for each node that was asked, readdressed from its instruction.

    A reply counts for the node that the instruction it answers went to. Only where the Grid leaves
    instructions or replies without ids does the sender that it names decide.
    """
    replies = list(replies)
    asked = {message.metadata.dst_node_id: message for message in instructions}
    by_id: dict[str, list[int]] = {}
    for node, message in asked.items():
        by_id.setdefault(message.metadata.message_id, []).append(node)
    numbered = any(by_id) and any(reply.metadata.reply_to_message_id for reply in replies)
    credited: dict[int, Message] = {}
    for reply in replies:
        node = reply.metadata.src_node_id
        candidates = by_id.get(reply.metadata.reply_to_message_id, []) if numbered else asked
        if numbered and len(candidates) == 1:
            (node,) = candidates
        elif node not in candidates:
            continue
        if node not in credited:
            credited[node] = answering(asked[node], reply)
        elif reply.has_error() or credited[node].has_error() or reply.content != credited[node].content:
            # Either may be a forgery, and must not be held against the node.
            credited[node] = Message(Error(0, "two different replies came in its name"), reply_to=asked[node])
    return credited


def answering(instruction: Message, reply: Message) -> Message:
    """`reply` with none of the metadata that its sender wrote."""
    body: Any = reply.error if reply.has_error() else reply.content
    return Message(body, reply_to=instruction)


def _filled(arrays: dict[str, Array]) -> ArrayRecord:
    """Flower's own way of adding an array, and of making one, takes longer than averaging a small one."""
    record = ArrayRecord()
    vars(record)["_data"].update(arrays)
    return record


def _array(kind: type[Array], like: np.ndarray, **content: Any) -> Array:
    array = object.__new__(kind)
    vars(array).update(content, dtype=_dtype_name(like.dtype), shape=like.shape, stype=_NUMPY)
    return array


class _Lent(Array):
    @property
    def data(self) -> bytes:  # type: ignore[override]
        return encode(self.numpy())

    def numpy(self) -> np.ndarray:
        return self.__dict__["_array"]
