"""Joining through tinyproxy, on loopback."""

import shutil
import socket
import subprocess
from contextlib import suppress

import pytest
from grpc_kit import LONG, ask, free_address, start_node, value_of
from waiting import until

from fedwarden.client.proxy import proxy_for
from fedwarden.errors import FedwardenError


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in ("https_proxy", "grpc_proxy", "http_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def proxy(grid, tmp_path):
    """Its address. It wants a login, and tunnels only to the grid's port."""
    if not shutil.which("tinyproxy"):
        pytest.skip("tinyproxy is not installed")
    address = free_address()
    host, port = address.split(":")
    rules = f"Listen {host}\nPort {port}\nConnectPort {grid.port}\nBasicAuth ward s3-cret\n"
    (tmp_path / "proxy.conf").write_text(rules)

    def listens():
        with suppress(OSError), socket.create_connection((host, port)):
            return True

    with (tmp_path / "proxy.log").open("w") as log:
        process = subprocess.Popen(["tinyproxy", "-d", "-c", tmp_path / "proxy.conf"], stdout=log)
    try:
        until(listens)
        yield address
    finally:
        process.kill()
        process.wait()


def test_a_hospital_joins_through_a_proxy_under_its_own_certificate(grid, proxy, join, monkeypatch, tmp_path):
    monkeypatch.setenv("HTTPS_PROXY", f"http://ward:s3%2Dcret@{proxy}/")
    node = join("a")
    assert value_of(ask(grid, "a", 7.0, size=2**20)["a"]) == 7.0
    assert node.said[0].endswith(f"as a, through the proxy at {proxy}")
    assert f"CONNECT 127.0.0.1:{grid.port}" in (tmp_path / "proxy.log").read_text()


@pytest.mark.parametrize(
    ("login", "open_port", "named"),
    [("ward:wrong@", True, "refuses the login"), ("ward:s3-cret@", False, "403: it must allow CONNECT")],
)
def test_a_refusal_names_the_proxy_and_not_the_password(
    grid, proxy, monkeypatch, tmp_path, login, open_port, named
):
    monkeypatch.setenv("https_proxy", f"http://{login}{proxy}")
    port = grid.port if open_port else free_address().split(":")[1]
    with pytest.raises(FedwardenError, match=f"the proxy at {proxy} .*{named}") as refusal:
        start_node(tmp_path / "a", port, patience=0).result(LONG)
    assert login not in str(refusal.value)


def test_a_proxy_that_is_down_is_named(grid, monkeypatch, tmp_path):
    monkeypatch.setenv("https_proxy", free_address())
    with pytest.raises(FedwardenError, match=r"the proxy at .* is unreachable"):
        start_node(tmp_path / "a", grid.port, patience=0).result(LONG)


@pytest.mark.parametrize(
    ("host", "exempt", "used"),
    [
        ("fl.example.org", "", True),
        ("fl.example.org", "localhost, .example.org", False),
        ("fl.example.org", "*", False),
        ("10.1.2.3", "10.0.0.0/8", False),
        ("10.1.2.3", "10.0.0.0/16", True),
        ("127.0.0.1", "", False),
        ("::1", "", False),
    ],
)
def test_which_hosts_go_through_it(monkeypatch, host, exempt, used):
    monkeypatch.setenv("https_proxy", "proxy.invalid")
    monkeypatch.setenv("NO_PROXY", exempt)
    found = proxy_for(host, 9443)
    assert (found and found.url) == ("http://proxy.invalid:80" if used else None)


@pytest.mark.parametrize("url", ["socks5://proxy.invalid:1080", "http://proxy.invalid:port", "http://"])
def test_a_proxy_that_cannot_be_used_is_named(monkeypatch, url):
    monkeypatch.setenv("https_proxy", url)
    with pytest.raises(FedwardenError, match="https_proxy must name an HTTP proxy"):
        proxy_for("fl.example.org", 9443)
