"""A federation on loopback, with well-behaved nodes in threads and raw streams for the other kind."""

import socket
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from queue import SimpleQueue

import grpc
import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict

from fedwarden import wire
from fedwarden.client.node import run_node
from fedwarden.credentials import load_credentials, node_id_of
from fedwarden.credentials.certificates import key_pem, pem

LONG = 60


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def in_background(work):
    future = Future()

    def run():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def content(value=1.0, size=4):
    return RecordDict({"arrays": ArrayRecord([np.full(size, value, np.float32)])})


def value_of(message):
    return float(message.content["arrays"].to_numpy_ndarrays()[0][0])


def echo(message, _context):
    return Message(message.content, reply_to=message)


def ask(grid, names, value=1.0, *, size=4, timeout=LONG):
    """One exchange, with the replies by name."""
    shared = content(value, size)
    replies = grid.send_and_receive(
        [Message(shared, node_id_of(name), "train") for name in names], timeout=timeout
    )
    by_id = {node_id_of(name): name for name in names}
    return {by_id[reply.metadata.src_node_id]: reply for reply in replies}


def present(grid):
    return sorted(node.name for node in grid.get_nodes())


def start_node(folder, port, app=echo, host="127.0.0.1", **options):
    """The future's `said` lists what the node told its operator."""
    said = []
    future = in_background(lambda: run_node(app, folder, f"{host}:{port}", say=said.append, **options))
    future.said = said
    return future


@contextmanager
def raw_stream(port, authority, key=None, certificate=None):
    """Give `send(*frames)` and the iterator of the server's frames."""
    tls = grpc.ssl_channel_credentials(pem(authority), key and key_pem(key), certificate and pem(certificate))
    outgoing = SimpleQueue()
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.secure_channel(f"127.0.0.1:{port}", tls, options) as channel:
        incoming = channel.stream_stream(f"/{wire.SERVICE}/{wire.METHOD}")(
            iter(outgoing.get, None), timeout=LONG
        )
        try:
            yield (lambda *frames: [outgoing.put(frame) for frame in frames]), incoming
        finally:
            outgoing.put(None)


def raw_hospital(folder, port):
    own = load_credentials(folder)
    return raw_stream(port, own.authority, own.key, own.certificate)


def next_instruction(incoming):
    header = wire.parse_header(next(frame for frame in incoming if frame != wire.WELCOME))
    wire.read_content(header, incoming, 2**30)
    return header.message_id


def reply_frames(message_id, value=1.0):
    return list(wire.frames(wire.Header(message_id=message_id), wire.encode(content(value))))
