"""Downloads, from a server on loopback."""

import hashlib
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from grpc_kit import free_address
from pytest import approx
from typer.testing import CliRunner

from fedwarden.cli.data import DataSet
from fedwarden.cli.main import app
from fedwarden.errors import FedwardenError
from fedwarden.tasks.download import RemoteFile
from fedwarden.tasks.public_data import PUBLIC_DATA, PublicData, download

CONTENT = hashlib.shake_128(b"content").digest(100_000)
FILE = RemoteFile("f.bin", hashlib.sha256(CONTENT).hexdigest(), len(CONTENT))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, start = self.server, int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        if server.refusals:
            status, retry_after = server.refusals.pop(0)
            self.send_response(status)
            if retry_after:
                self.send_header("Retry-After", retry_after)
            return self.end_headers()
        start *= server.ranges
        if (content := server.files.get(self.path[1:])) is None or start >= len(content):
            return self.send_error(404 if content is None else 416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start:][: server.drop_after])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=taken.append))
    return taken


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.ranges, server.drop_after = {"f.bin": CONTENT}, [], True, None
        server.refusals = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def get(server, folder):
    seen = []
    download(PublicData(server.url, FILE, ""), folder, lambda *progress: seen.append(progress))
    assert [path.name for path in folder.iterdir()] == ["f.bin"]
    assert (folder / "f.bin").read_bytes() == CONTENT
    return seen


def test_a_file_is_fetched_once_with_progress(server, tmp_path):
    seen = get(server, tmp_path)
    assert seen == sorted(seen)
    assert seen[-1] == (100_000, 100_000)
    get(server, tmp_path)
    assert server.starts == [0]


def test_a_broken_download_resumes_in_this_run_and_the_next(server, tmp_path):
    server.drop_after = 15_000
    with pytest.raises(FedwardenError, match="again to resume"):
        get(server, tmp_path)
    assert not (tmp_path / "f.bin").exists()
    get(server, tmp_path)
    assert server.starts == list(range(0, 100_000, 15_000))


@pytest.mark.parametrize(
    ("partial", "ranges"),
    [(CONTENT[:10], False), (b"rubbish", True), (CONTENT, True)],
    ids=["no ranges", "damaged", "whole"],
)
def test_any_partial_file_ends_right(server, tmp_path, partial, ranges):
    server.ranges = ranges
    (tmp_path / "f.bin.part").write_bytes(partial)
    get(server, tmp_path)
    assert server.starts[0] == len(partial)


@pytest.mark.parametrize(
    ("content", "message"),
    [(CONTENT[::-1], "checksum"), (CONTENT + b"x", "checksum"), (None, "404")],
    ids=range(3),
)
def test_a_wrong_file_is_not_kept(server, tmp_path, content, message):
    server.files["f.bin"] = content
    with pytest.raises(FedwardenError, match=message):
        get(server, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_users_file_is_never_replaced(server, tmp_path):
    (tmp_path / "f.bin").write_text("mine")
    with pytest.raises(FedwardenError, match="move it away"):
        get(server, tmp_path)
    assert (tmp_path / "f.bin").read_text() == "mine"


def test_the_command_offers_every_data_set():
    assert set(DataSet) == set(PUBLIC_DATA)


def test_mit_bih_from_a_mirror(server, tmp_path, real_data):
    server.files = {path.name: path.read_bytes() for path in (real_data / "mitdb").iterdir()}
    result = CliRunner().invoke(app, ["data", "get", "mitbih", "--out", str(tmp_path), "--url", server.url])
    assert result.exit_code == 0, result.exception
    assert "ODC-By" in result.stdout
    assert sum(path.read_bytes() == server.files[path.name] for path in tmp_path.iterdir()) == 48 * 3 + 1


def test_a_busy_server_gets_longer_pauses_and_the_one_it_asks_for(server, tmp_path, pauses):
    server.refusals = [
        (503, None),
        (503, "soon"),
        (429, "40"),
        (429, formatdate(time.time() + 200, usegmt=True)),
    ]
    get(server, tmp_path)
    assert pauses == [approx(1.5, abs=0.5), approx(2.5, abs=0.5), 40, approx(180, abs=20)]


@pytest.mark.parametrize(
    ("refusals", "named", "waits"),
    [([(429, "7200")], "answers 429; run the command again in 7200 s", 0), ([(503, None)] * 5, "later", 4)],
)
def test_it_gives_up_in_time(server, tmp_path, pauses, refusals, named, waits):
    server.refusals = list(refusals)
    with pytest.raises(FedwardenError, match=named):
        get(server, tmp_path)
    assert len(pauses) == waits


@pytest.mark.parametrize(("scheme", "named"), [("socks5", "cannot download"), ("socks4", "proxy variable")])
def test_a_socks_proxy_gives_no_traceback(server, tmp_path, monkeypatch, scheme, named):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", f"{scheme}://{free_address()}")
    with pytest.raises(FedwardenError, match=named):
        get(server, tmp_path)
