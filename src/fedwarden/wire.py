"""Flower messages as frames on one gRPC stream.

A message is a JSON header, then its body in chunks. The body is Flower's protobuf of the records with the
arrays' bytes taken out (the outline), followed by those bytes. Only the outline is parsed, and it is small
whatever the model's size. No frame names a sender: the certificate does.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from flwr.app import Array, ArrayRecord, RecordDict
from google.protobuf.message import DecodeError
from pydantic import Field, NonNegativeInt, ValidationError

from fedwarden.errors import FedwardenError
from fedwarden.flower_internals import ProtoRecordDict, recorddict_from_proto, recorddict_to_proto
from fedwarden.strict import StrictModel

SERVICE = "fedwarden.v1.Federation"  # the protocol's version is part of its name
METHOD = "Join"
WELCOME = b"welcome"

CHUNK_BYTES = 2**20
MAX_HEADER_BYTES = 2**14
MAX_OUTLINE_BYTES = 2**20
MAX_ENTRIES = 20_000
MAX_ERROR_CHARACTERS = 500

GRPC_OPTIONS = (
    ("grpc.max_receive_message_length", CHUNK_BYTES),
    # Pings run outside Python, so they find a frozen or cut-off peer and spare one that is only busy.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.ping_timeout_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
)


class WireError(FedwardenError):
    """The peer broke the protocol or one of its limits."""


class Header(StrictModel):
    message_id: str
    message_type: str = ""
    group_id: str = ""
    error: tuple[NonNegativeInt, Annotated[str, Field(max_length=MAX_ERROR_CHARACTERS)]] | None = None
    outline_bytes: NonNegativeInt = 0
    body_bytes: NonNegativeInt = 0


@dataclass(frozen=True)
class Body:
    """Serialised content. One of these serves every recipient of a broadcast."""

    outline_bytes: int = 0
    data: bytes = b""


def encode(content: RecordDict) -> Body:
    hollow, blobs = RecordDict(), []
    for name, record in content.items():
        if isinstance(record, ArrayRecord):
            blobs += [array.data for array in record.values()]
            record = ArrayRecord({key: _with_length_for_data(array) for key, array in record.items()})
        hollow[name] = record
    outline = recorddict_to_proto(hollow).SerializeToString()
    return Body(len(outline), b"".join([outline, *blobs]))


def frames(header: Header, body: Body) -> Iterator[bytes]:
    sizes = {"outline_bytes": body.outline_bytes, "body_bytes": len(body.data)}
    yield header.model_copy(update=sizes).model_dump_json().encode()
    for start in range(0, len(body.data), CHUNK_BYTES):
        yield body.data[start : start + CHUNK_BYTES]


def parse_header(frame: bytes) -> Header:
    if len(frame) > MAX_HEADER_BYTES:
        raise WireError(f"a header of {len(frame):,} bytes is over the limit of {MAX_HEADER_BYTES:,}")
    try:
        return Header.model_validate_json(frame)
    except ValidationError:
        raise WireError("a message's header is malformed") from None


def read_content(header: Header, stream: Iterator[bytes], max_bytes: int) -> RecordDict:
    """Take the chunks that `header` announces from `stream`. Sizes are checked before any is read."""
    if header.body_bytes > max_bytes:
        raise WireError(f"a message of {header.body_bytes:,} bytes is over the limit of {max_bytes:,}")
    if header.outline_bytes > MAX_OUTLINE_BYTES:
        raise WireError(
            f"{header.outline_bytes:,} bytes of names, metrics and settings are over "
            f"the limit of {MAX_OUTLINE_BYTES:,}"
        )
    body = io.BytesIO()
    while missing := header.body_bytes - body.tell():
        if (chunk := next(stream, None)) is None:
            raise EOFError("the stream ended inside a message")
        if body.write(chunk) != min(missing, CHUNK_BYTES):
            raise WireError("a message does not have the length that its header gave")
    body.seek(0)
    content = _parse_outline(body.read(header.outline_bytes))
    arrays = [array for record in content.array_records.values() for array in record.values()]
    lengths = [int.from_bytes(array.data) for array in arrays]
    if header.outline_bytes + sum(lengths) != header.body_bytes:
        raise WireError("a message's arrays do not fill its body")
    for array, length in zip(arrays, lengths, strict=True):
        array.data = body.read(length)
    return content


def split_address(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.netloc == address and "@" not in address and parts.hostname and parts.port is not None:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise FedwardenError(f"{address!r} is not HOST:PORT, such as fl.example.org:9443 or [::1]:9443")


def printable(text: str) -> str:
    """A peer's words, with nothing left in them that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def _with_length_for_data(array: Array) -> Array:
    return Array(array.dtype, tuple(array.shape), array.stype, len(array.data).to_bytes(8))


def _parse_outline(outline: bytes) -> RecordDict:
    try:
        proto = ProtoRecordDict.FromString(outline)
        entries = len(proto.items)
        if entries <= MAX_ENTRIES:
            entries += sum(len(getattr(item, item.WhichOneof("value") or "").items) for item in proto.items)
        if entries > MAX_ENTRIES:
            raise WireError(f"a message has more than {MAX_ENTRIES:,} records, arrays and values")
        return recorddict_from_proto(proto)
    except (DecodeError, AttributeError, TypeError, ValueError):
        raise WireError("a message's content is malformed") from None
