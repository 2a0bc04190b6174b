import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from fedwarden.errors import FedwardenError
from fedwarden.records import RoundRecord, RunSummary
from fedwarden.report.live import serve_report
from fedwarden.run_folder import RunFolder


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    RunFolder(folder).append(RoundRecord(round=1, notes=["private"]))
    with serve_report(folder) as url:
        yield url


def ask(url, path="/", method="GET", **headers):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request(method, path, headers={name.replace("_", "-"): v for name, v in headers.items()})
        reply = connection.getresponse()
        return reply.status, reply.read().decode(), reply.getheader("ETag")
    finally:
        connection.close()


def test_the_page_is_drawn_again_only_when_the_run_has_changed(tmp_path):
    run = RunFolder(tmp_path / "not-yet")
    with serve_report(run.path) as url:
        assert url.startswith("http://127.0.0.1:")
        _, page, version = ask(url)
        assert "No round has finished yet" in page
        assert ask(url)[1] == page  # each drawing has a nonce of its own
        assert ask(url, If_None_Match=version)[:2] == (304, "")
        run.append(RoundRecord(round=1))
        assert "Live: round 1" in ask(url, If_None_Match=version)[1]
    with pytest.raises(ConnectionRefusedError):
        ask(url)


@pytest.mark.parametrize("path", ["/rounds.jsonl", "/model.pt", "/../rounds.jsonl"])
def test_no_file_is_served(served, path):
    assert ask(served, path)[0] == 404


@pytest.mark.parametrize("host", ["other.invalid", "other.invalid:80", "localhost.invalid", ""])
def test_a_foreign_host_header_is_refused(served, host):
    status, text, _ = ask(served, Host=host)
    assert status == 403
    assert "private" not in text


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9", "127.0.0.1:8080", "[::1]", "[::1]:8080"])
def test_loopback_names_work_on_any_published_port(served, host):
    assert "private" in ask(served, Host=host)[1]


def test_a_private_page_needs_the_key_in_its_address(tmp_path):
    with serve_report(tmp_path, private=True) as url:
        path = urlsplit(url).path
        assert len(path) > 20
        assert [ask(url, one)[0] for one in (path, "/", path[:-1], "/%C3%A9")] == [200, 404, 404, 404]


def test_it_only_reads(served):
    assert ask(served, method="HEAD")[:2] == (200, "")
    assert ask(served, method="POST")[0] == 501


def test_a_port_in_use_is_named(served, tmp_path):
    port = urlsplit(served).port
    with pytest.raises(FedwardenError, match=f"port {port}.*in use"), serve_report(tmp_path, port=port):
        pass


def test_damage_is_explained_and_the_server_lives_on(tmp_path):
    run = RunFolder(tmp_path)
    run.rounds_file.write_text("oops\n")
    with serve_report(tmp_path) as url:
        status, text, _ = ask(url)
        assert status == 500
        assert "line 1, is damaged" in text
        run.rounds_file.unlink()
        assert ask(url)[0] == 200


def test_without_a_reader_matplotlib_is_never_loaded(tmp_path):
    program = (
        "import sys; from fedwarden.report.live import serve_report\n"
        "with serve_report(sys.argv[1]): print({'matplotlib', 'torch', 'flwr'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "set()\n"


def test_the_server_stays_until_an_open_page_has_the_last_round(tmp_path, monkeypatch):
    monkeypatch.setattr("fedwarden.report.live._FAREWELL_SECONDS", 60)
    with ThreadPoolExecutor() as pool:
        with serve_report(tmp_path) as url:
            version = ask(url, If_None_Match="none")[2]
            RunFolder(tmp_path).write_summary(RunSummary(finished=True, rounds=3))
            late = pool.submit(lambda: time.sleep(1) or ask(url, If_None_Match=version))
        assert "Finished after 3 rounds" in late.result()[1]
