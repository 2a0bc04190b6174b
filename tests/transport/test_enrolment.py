import json
import stat
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from typer.testing import CliRunner

from fedwarden import credentials
from fedwarden.cli.main import app
from fedwarden.credentials import certificates, coordinator, load_credentials
from fedwarden.errors import FedwardenError


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    return CliRunner().invoke(app, command, catch_exceptions=False).output


def refused(command, cause):
    with pytest.raises(FedwardenError, match=cause):
        run(command)


def fingerprint_in(output):
    return next(line for line in output.splitlines() if "fingerprint" in line).split()[-1]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_from_nothing_to_enrolled_renewed_and_revoked(tmp_path):
    federation = fingerprint_in(run("federation create fed --host fl.example.org --host 10.0.0.5"))
    key = fingerprint_in(run("enrol request own --name st-marys"))
    run(f"federation enrol fed own/st-marys.request --days 2 --fingerprint {key.upper()}")
    assert "Enrolled as st-marys" in run(
        f"enrol accept own fed/st-marys.enrolment --fingerprint {federation}"
    )
    [first] = json.loads(run("federation list fed --json"))

    run("federation renew fed st-marys --out renewal")
    run("enrol accept own renewal")
    [second] = json.loads(run("federation list fed --json"))
    run("federation revoke fed st-marys")

    assert (first["status"], first["key"], first["node_id"]) == ("enrolled", key, second["node_id"])
    assert f"{load_credentials(tmp_path / 'own').certificate.not_valid_after_utc:%F}" == second["expires"]
    assert second["expires"] > first["expires"]
    assert {"revoked", key, "fl.example.org,"} <= set(run("federation list fed").split())


def test_only_the_key_files_hold_secrets_and_only_their_owner_reads_them(federation, tmp_path):
    secrets = [path for path, stored in snapshot(tmp_path).items() if b"PRIVATE KEY" in stored]
    assert sorted(path.name for path in secrets if path.parent == federation) == [
        "authority.key",
        "server.key",
    ]
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
    assert {stat.S_IMODE(path.parent.stat().st_mode) for path in secrets} == {0o700}


def test_the_server_runs_without_the_authoritys_key(federation):
    (federation / "authority.key").unlink()
    assert coordinator.load_server_credentials(federation).name == "fedwarden server"
    assert "Revoked a" in run("federation revoke server a")


def test_asking_again_keeps_the_key(federation, tmp_path):
    before = (tmp_path / "a/hospital.key").read_bytes()
    run("enrol request a --name a")
    assert (tmp_path / "a/hospital.key").read_bytes() == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("federation create server --host x", "already holds"),
        ("federation create new --host x:9443", "without a scheme or a port"),
        ("federation create new --host 0.0.0.0", "address to listen on"),
        ("federation list nowhere", "cannot read a federation's roster"),
        ("federation enrol server a/a.request", "a is already enrolled"),
        ("federation enrol server d/A.request", "a is already enrolled"),
        ("federation enrol server a/twin.request", "already served a"),
        ("federation enrol server d/d.request --fingerprint 1234", "has the fingerprint"),
        ("federation enrol server d/d.request --out d/hospital.key", "already exists"),
        ("federation enrol server d/hospital.key", "not an enrolment request"),
        ("federation enrol server /dev/zero", "larger than 4 MiB"),
        ("federation renew server z", "no hospital named 'z'"),
        ("federation renew server a --request d/d.request", "a request for d, not for a"),
        ("federation revoke server z", "no hospital named 'z'"),
        ("enrol request new --name ../up", "cannot name a hospital"),
        ("enrol accept a b/enrolment.json", "another key"),
        ("enrol accept a a/a.request", "not an enrolment"),
        ("enrol accept a server/roster.json", "not an enrolment"),
        ("enrol accept a a/enrolment.json --fingerprint 1234", "has the fingerprint"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(federation, tmp_path, command, cause):
    for folder, name in [("d", "d"), ("d", "A"), ("a", "twin")]:
        credentials.request_enrolment(tmp_path / folder, name)
    before = snapshot(tmp_path)
    refused(command, cause)
    assert snapshot(tmp_path) == before


def test_a_revoked_key_never_returns_but_its_hospital_can(federation):
    run("federation revoke server a")
    refused("federation renew server a", "new key")
    refused("federation renew server a --request a/a.request", "new key")
    run("enrol request fresh --name a")
    run("federation renew server a --request fresh/a.request")

    assert credentials.read_roster(federation).members["a"].status == "enrolled"
    refused("federation renew server a --request a/a.request", "already served a")


def test_a_forged_renewal_cannot_move_a_hospital_to_another_federation(federation):
    run("federation create other --host x")
    run("federation enrol other a/a.request")
    refused("enrol accept a other/a.enrolment", "another federation")


@pytest.mark.parametrize(
    ("name", "curve", "cause"),
    [("../../x", ec.SECP384R1(), "cannot name"), ("weak", ec.SECP192R1(), "P-384")],
)
def test_a_request_from_another_tool_is_held_to_the_same_rules(federation, tmp_path, name, curve, cause):
    request = certificates.signing_request(name, ec.generate_private_key(curve))
    (tmp_path / "odd").write_bytes(certificates.pem(request))
    refused("federation enrol server odd", cause)


def test_files_that_passed_through_windows_still_work(federation, tmp_path):
    def resave(path):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")

    resave(credentials.request_enrolment(tmp_path / "d", "d"))
    run("federation enrol server d/d.request")
    resave(federation / "d.enrolment")
    assert "Enrolled as d" in run("enrol accept d server/d.enrolment")


def test_a_newer_format_is_named(federation):
    (federation / "roster.json").write_text('{"format": 2, "hospitals": []}')
    refused("federation list server", "has format 2")


def test_the_server_certificate_is_renewed_for_the_same_or_new_hosts(federation):
    assert "for 127.0.0.1," in run("federation renew-server server")
    assert "for fl.example.org, ::1," in run(
        "federation renew-server server --host FL.example.org --host ::1"
    )


def test_simultaneous_changes_are_all_kept(federation, tmp_path):
    requests = [credentials.request_enrolment(tmp_path / f"h{number}", f"h{number}") for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda request: credentials.enrol(federation, request), requests))
    assert len(credentials.read_roster(federation).members) == 11


def wrapped(text):
    return "\r\n".join(line[at : at + 61] for line in text.splitlines() for at in range(0, len(line), 61))


@pytest.mark.parametrize(
    "mail",
    [
        lambda text: wrapped(text).encode(),
        lambda text: f"You wrote:\n{textwrap.indent(wrapped(text), '> > ')}\n-- \nGrüße".encode("cp1252"),
        lambda text: wrapped(text).replace('"', "”").replace(" ", "\xa0").encode("utf-16"),
        lambda text: (text + textwrap.indent(text, "> ")).replace("\n", " ").encode("utf-8-sig"),
    ],
    ids=["wrapped", "quoted", "pasted into Word", "twice on one line"],
)
def test_enrolment_survives_mail(federation, tmp_path, mail):
    request = credentials.request_enrolment(tmp_path / "d", "d")
    request.write_bytes(mail(request.read_text()))
    run("federation enrol server d/d.request --out answer")
    sent = (tmp_path / "answer").read_text()
    (tmp_path / "answer").write_bytes(mail(sent.replace("MII", "MIJ", 1)))
    refused("enrol accept d answer", "damaged")
    (tmp_path / "answer").write_bytes(mail(sent))
    run("enrol accept d answer")
    assert (tmp_path / "d/enrolment.json").read_text() == sent
