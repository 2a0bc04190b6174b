import json
import shutil

import pytest
from run_kit import before_round, files, local_grid, result, serve

from fedwarden.credentials import load_credentials, throwaway
from fedwarden.credentials.signing import open_signed, signed_document
from fedwarden.errors import FedwardenError
from fedwarden.files import FileInUse
from fedwarden.report.page import write_checked_report
from fedwarden.run_folder import RunFolder
from fedwarden.seal import Seal
from fedwarden.server.checkpoint import fingerprint_of
from fedwarden.verification import verified

pytestmark = pytest.mark.usefixtures("no_report")
ACCUSATION = b'"events":[{"kind":"excluded","text":"It is a fraud.","node_id":11}]'


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A federation, its finished `run` of four rounds, and that run as it was `earlier`, after one."""
    folder = tmp_path_factory.mktemp("signed")
    grid = local_grid(folder)
    before_round(grid, 2, lambda: shutil.copytree(folder / "run", folder / "earlier"))
    serve(grid, folder / "run", federation=throwaway(folder, ["h0"]))
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original / "run", tmp_path / "run")


@pytest.fixture
def resume(original):
    return lambda out, **config: serve(
        local_grid(original), out, **{"federation": original / "server"} | config
    )


def lines(change):
    def damage(run, _):
        stored = (run / "rounds.jsonl").read_bytes().splitlines(keepends=True)
        (run / "rounds.jsonl").write_bytes(b"".join(change(stored)))

    return damage


def swapped(name):
    return lambda run, earlier: shutil.copy(earlier / name, run / name)


def edited(name, old, new):
    return lambda run, _: (run / name).write_bytes((run / name).read_bytes().replace(old, new))


BROKEN_RECORDS = [
    (lines(lambda all: [*all[:2], all[2].replace(b'"events":[]', ACCUSATION), all[3]]), "line 3, is not"),
    (lines(lambda all: [all[0], *all[2:]]), "line 2, holds round 3"),
    (lines(lambda all: [all[1], all[0], *all[2:]]), "line 1, holds round 2"),
    (lines(lambda all: all[:2]), "lost the rounds from 3 to 4"),
    (lines(lambda all: [*all[:3], b"oops\n"]), "line 4, is not"),
    (lambda run, _: (run / "rounds.jsonl").unlink(), "lost the rounds from 1 to 4"),
]
REBUILT = [
    (lines(lambda all: [*all, b'{"round":5,%b}\n' % ACCUSATION]), "line 5, is not"),
    (lines(lambda all: [*all, b"x"]), "text after its last round"),
    (swapped("model.pt"), "model.pt is not the file"),
    (swapped("seal.json"), "model.pt is not the file"),
    (lambda run, _: (run / "model.pt").unlink(), "model.pt is missing"),
    (lambda run, _: (run / "summary.json").write_bytes(b""), "summary.json is not"),
    (edited("summary.json", b'"reasons": []', b'"reasons": ["It is a fraud."]'), "summary.json is not"),
    (edited("rewards.csv", b"0.25", b"0.95"), "rewards.csv is not"),
    (edited("ledger.csv", b"300", b"900"), "ledger.csv is not"),
    (edited("seal.json", b'"rounds": 4', b'"rounds": 3'), "seal.json is not what a server signed"),
    (edited("seal.json", b'"rounds": 4', b'"rounds": 3, "rounds": 4'), "seal.json is not what"),
    (lambda run, _: (run / "seal.json").write_text("[]"), "seal.json is not a signed seal"),
    (lambda run, _: (run / "seal.json").unlink(), "seal.json is missing"),
]


def test_a_whole_run_verifies_for_its_own_federation_only(original, run, tmp_path):
    assert "whole and unchanged: 4 rounds, finished" in verified(run, credentials=original / "h0")[0]
    assert (
        "not finished" in verified(original / "earlier", fingerprint=fingerprint_of(original / "server"))[0]
    )
    throwaway(tmp_path, ["h0"])
    with pytest.raises(FedwardenError, match=r"the federation that signed .* has the fingerprint"):
        verified(run, credentials=tmp_path / "h0")


@pytest.mark.parametrize(("damage", "named"), BROKEN_RECORDS + REBUILT)
def test_a_change_is_named_and_the_report_accuses_nobody(original, run, damage, named, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    damage(run, original / "earlier")
    with pytest.raises(FedwardenError, match=named):
        verified(run)
    page, problems = write_checked_report(run)
    assert named in problems[0]
    assert "not as its server signed it" in page.read_text()
    assert "It is a fraud" not in page.read_text()


def test_a_hospital_cannot_sign_for_the_server(original, run):
    seal, _ = open_signed((run / "seal.json").read_bytes(), Seal, "")
    (run / "seal.json").write_bytes(signed_document(load_credentials(original / "h0"), seal))
    with pytest.raises(FedwardenError, match="not what a server signed"):
        verified(run)


@pytest.mark.parametrize(("damage", "named"), BROKEN_RECORDS)
def test_no_run_goes_on_from_a_broken_record_but_a_new_one_may_start(original, run, resume, damage, named):
    damage(run, original / "earlier")
    before = files(run)
    with pytest.raises(FedwardenError, match=f"{named}.*--from"):
        resume(run)
    assert files(run) == before
    assert resume(run.parent / "next", rounds=1, start_from=str(run)).summary().finished


@pytest.mark.parametrize("damage", [damage for damage, _ in REBUILT])
def test_what_follows_from_the_checkpoint_is_rebuilt(original, run, resume, damage):
    damage(run, original / "earlier")
    (run / ".model.pt.77.part").touch()
    resume(run)
    assert verified(run)
    assert result(run) == result(original / "run")
    assert not list(run.glob(".*.part"))


def test_an_older_checkpoint_costs_nothing_newer(original, run, resume, capsys):
    newer = files(run)
    shutil.copy(original / "earlier/checkpoint.zip", run)
    resume(run)
    assert f"kept in {run / 'superseded/1'}" in capsys.readouterr().out
    assert files(run / "superseded/1")["model.pt"] == newer["model.pt"]
    assert "4 rounds, finished" in verified(run / "superseded/1")[0]
    assert "4 rounds, finished" in verified(run)[0]


def test_a_model_that_no_server_wrote_is_kept(run, resume):
    (run / "model.pt").write_text("fine-tuned by hand")
    resume(run)
    assert files(run / "superseded/1") == {"model.pt": b"fine-tuned by hand"}


@pytest.mark.parametrize("other", [True, False], ids=["another federation", "none"])
def test_a_run_belongs_to_its_federation(original, tmp_path, other):
    run = shutil.copytree(original / "earlier", tmp_path / "run")
    before, grid = files(run), local_grid(tmp_path)
    before_round(grid, 2, lambda: pytest.fail("the model was sent out"))
    with pytest.raises(FedwardenError, match="holds a run of another federation"):
        serve(grid, run, federation=throwaway(tmp_path, []) if other else None)
    assert files(run) == before


def test_a_setting_that_is_left_out_of_a_resume_is_named(tmp_path):
    serve(local_grid(tmp_path), tmp_path / "run", rounds=1, **{"training.epochs": 2})
    with pytest.raises(FedwardenError, match=r"training\.epochs was 2, now 1"):
        serve(local_grid(tmp_path), tmp_path / "run", rounds=1)


def test_a_start_that_failed_does_not_bind_the_folder(tmp_path):
    with pytest.raises(FedwardenError, match="max_epochs"):
        serve(local_grid(tmp_path), tmp_path / "run", **{"training.epochs": 50})
    assert serve(local_grid(tmp_path), tmp_path / "run").summary().finished
    assert not (tmp_path / "run/superseded").exists()


@pytest.mark.parametrize("before", ["absent", "empty", "in use"])
def test_other_users_can_read_nothing(tmp_path, before):
    run = tmp_path / "run"
    if before != "absent":
        run.mkdir(mode=0o755)
    if before == "in use":
        (run / "notes.txt").touch()
    serve(local_grid(tmp_path), run, rounds=1, federation=throwaway(tmp_path, []))
    own = [path for path in run.iterdir() if path.name not in ("notes.txt", ".lock")]
    assert not any(path.stat().st_mode & 0o077 for path in (own if before == "in use" else [run]))
    assert run.stat().st_mode & 0o777 == (0o755 if before == "in use" else 0o700)


def test_a_table_that_excel_holds_open_does_not_stop_the_run(tmp_path, monkeypatch, capsys):
    """Windows' refusal is simulated."""
    run, grid, replace = tmp_path / "run", local_grid(tmp_path), type(tmp_path).replace

    def refuse(draft, path):
        if path.name == "rewards.csv":
            raise PermissionError(13, "Access is denied")
        return replace(draft, path)

    monkeypatch.setattr("fedwarden.files._PAUSES", (0,))
    with monkeypatch.context() as excel:
        before_round(grid, 2, lambda: excel.setattr(type(tmp_path), "replace", refuse))
        before_round(grid, 4, lambda: verified(run))
        assert serve(grid, run).summary().finished
        assert capsys.readouterr().out.count("open in another program") == 2
        with pytest.raises(FileInUse):
            RunFolder(tmp_path / "plug-in").write_summary(RunFolder(run).summary())
        assert json.loads((tmp_path / "plug-in/summary.json").read_text())["finished"]
    assert verified(serve(grid, run).path)
