from contextlib import suppress

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from grpc_kit import content
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from fedwarden import wire
from fedwarden.errors import FedwardenError

names = st.text(max_size=8)
arrays = hnp.arrays(st.sampled_from(["f2", "f4", "i8", "?"]), hnp.array_shapes(min_dims=0, min_side=0))
records = st.one_of(
    st.dictionaries(names, arrays.map(Array), max_size=4).map(ArrayRecord),
    st.dictionaries(names, st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False)).map(MetricRecord),
    st.dictionaries(names, st.booleans() | st.binary() | st.lists(names, min_size=1)).map(ConfigRecord),
)


def receive(body, max_bytes=2**30):
    stream = wire.frames(wire.Header(message_id="1"), body)
    return wire.read_content(wire.parse_header(next(stream)), stream, max_bytes)


def plain(content):
    return [(name, type(record), list(record.items())) for name, record in content.items()]


@given(st.dictionaries(names, records, max_size=4).map(RecordDict))
def test_content_arrives_unchanged_and_in_order(sent):
    before = repr(plain(sent))
    assert plain(receive(wire.encode(sent))) == plain(sent)
    assert repr(plain(sent)) == before


def test_a_model_larger_than_a_chunk_is_split():
    values = np.random.default_rng(0).random(400_000)
    body = wire.encode(RecordDict({"arrays": ArrayRecord([values, values[:3]])}))
    assert max(map(len, wire.frames(wire.Header(message_id="1"), body))) == wire.CHUNK_BYTES
    first, second = receive(body)["arrays"].to_numpy_ndarrays()
    assert np.array_equal(first, values) and np.array_equal(second, values[:3])


@given(st.data())
def test_damaged_content_is_read_or_refused_but_never_crashes(data):
    sent = content()
    sent["metrics"] = MetricRecord({"num-examples": 3, "counts": [1, 2]})
    body = wire.encode(sent)
    damaged = bytearray(body.data)
    for _ in range(data.draw(st.integers(1, 4))):
        damaged[data.draw(st.integers(0, body.outline_bytes - 1))] = data.draw(st.integers(0, 255))
    with suppress(wire.WireError):
        assert isinstance(receive(wire.Body(body.outline_bytes, bytes(damaged))), RecordDict)


@pytest.mark.parametrize(
    "frame",
    [
        b"",
        b"\xff",
        b"[]",
        b"[" * 9000,
        b'{"message_id": "1", "body_bytes": -1}',
        b'{"message_id": "1", "src": 2}',
    ],
    ids=["empty", "binary", "list", "nested", "negative", "sender"],
)
def test_malformed_headers_are_refused(frame):
    with pytest.raises(wire.WireError, match="malformed"):
        wire.parse_header(frame)


def test_sizes_are_refused_before_a_chunk_is_read():
    with pytest.raises(wire.WireError, match="over the limit of 1,000"):
        wire.read_content(wire.Header(message_id="1", body_bytes=1001), iter(()), 1000)
    with pytest.raises(wire.WireError, match="names, metrics and settings"):
        wire.read_content(wire.Header(message_id="1", outline_bytes=2**21, body_bytes=2**21), iter(()), 2**30)


def test_a_trickle_of_tiny_chunks_is_refused_at_the_first():
    with pytest.raises(wire.WireError, match="length"):
        wire.read_content(wire.Header(message_id="1", body_bytes=100), iter(lambda: b"", None), 1000)


def test_a_swarm_of_empty_entries_is_refused():
    outline = b"\x0a\x00" * 400_000
    with pytest.raises(wire.WireError, match="more than 20,000"):
        receive(wire.Body(len(outline), outline))


def test_arrays_must_fill_the_body_exactly():
    body = wire.encode(content())
    with pytest.raises(wire.WireError, match="do not fill"):
        receive(wire.Body(body.outline_bytes, body.data + b"spare"))


@pytest.mark.parametrize(
    "address", ["host", "host:", ":1", "host:port", "host:70000", "https://host:1", "::1:5", "a@b:1"]
)
def test_a_bad_address_is_named(address):
    with pytest.raises(FedwardenError, match="HOST:PORT"):
        wire.split_address(address)


def test_an_ipv6_address_is_understood():
    assert wire.split_address("[::1]:9443") == ("::1", 9443)
