"""Between Flower's messages and plain arrays."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from flwr.app import Array, ArrayRecord, Error, Message
from flwr.common import Parameters

from fedwarden.strategies.admission import Refused
from fedwarden.strategies.flower.npy import decode, encode
from fedwarden.strategies.updates import Arrays

_NUMPY = "numpy.ndarray"
_dtype_name = cache(str)


def views(record: ArrayRecord) -> Arrays:
    """The arrays of a record, read-only and without a copy."""
    for key, array in record.items():
        if array.stype != _NUMPY:
            raise Refused(f"array {key!r:.60} is not serialised by NumPy")
    return {key: decode(key, array.data) for key, array in record.items()}


def to_record(arrays: Arrays) -> ArrayRecord:
    record = ArrayRecord()
    for key, array in arrays.items():
        record[key] = Array(_dtype_name(array.dtype), array.shape, _NUMPY, encode(array))
    return record


def from_parameters(parameters: Parameters) -> Arrays:
    """`views` for the legacy API. The keys are the places, as in an ArrayRecord made from a list."""
    return {str(place): decode(str(place), tensor) for place, tensor in enumerate(parameters.tensors)}


def to_parameters(arrays: Arrays) -> Parameters:
    return Parameters([encode(array) for array in arrays.values()], _NUMPY)


def lend(arrays: Arrays) -> ArrayRecord:
    """A record that is not decoded again, for a strategy that is known to only read it and then drop it."""
    record = ArrayRecord()
    for key, array in arrays.items():
        record[key] = _Lent(array)
    return record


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
        elif not (
            reply.has_content() and credited[node].has_content() and reply.content == credited[node].content
        ):
            # Either may be a forgery, and must not be held against the node.
            credited[node] = Message(Error(0, "two different replies came in its name"), reply_to=asked[node])
    return credited


def answering(instruction: Message, reply: Message) -> Message:
    """`reply` with none of the metadata that its sender wrote."""
    if reply.has_error():
        return Message(reply.error, reply_to=instruction)
    return Message(reply.content, reply_to=instruction)


class _Lent(Array):
    def __init__(self, array: np.ndarray) -> None:
        self.__dict__.update(dtype=_dtype_name(array.dtype), shape=array.shape, stype=_NUMPY, _array=array)

    @property
    def data(self) -> bytes:  # type: ignore[override]
        return encode(self.numpy())

    def numpy(self) -> np.ndarray:
        return self.__dict__["_array"]
