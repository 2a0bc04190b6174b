"""Runs that release 0.3.0 wrote: eight rounds of Blobs, `stopped` after six, with `without = ["surge"]`."""

import zipfile
from pathlib import Path

import pytest
from run_kit import files, local_grid, serve

from fedwarden.credentials import throwaway
from fedwarden.errors import FedwardenError
from fedwarden.report.page import write_report
from fedwarden.run_folder import RunFolder
from fedwarden.server.checkpoint import Checkpoint, private_secret
from fedwarden.server.decisions import decide
from fedwarden.state_file import load_state, save_state
from fedwarden.verification import verified

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def grid(tmp_path):
    zipfile.ZipFile(Path(__file__).with_name("runs-0.3.zip")).extractall(tmp_path)
    return local_grid(tmp_path, ("honest",) * 4 + ("constant:strength=10",))


@pytest.mark.parametrize("given", [{}, {"warden.without": '["surge"]', "warden.mode": "enforce"}])
def test_it_resumes_with_its_exclusion_and_is_signed_from_then_on(tmp_path, grid, given):
    before = (tmp_path / "stopped/rounds.jsonl").read_bytes()
    run = serve(grid, tmp_path / "stopped", rounds=8, **given)
    assert run.rounds_file.read_bytes().startswith(before)
    assert [client.audited_share > 0 for client in run.summary().clients] == [True] * 4 + [False]
    assert "excluded" not in [entry.status for record in run.rounds()[6:] for entry in record.clients[:4]]
    assert not any(event.node_id == 11 for record in run.rounds()[6:] for event in record.events)
    assert "Its first 6 rounds were unsigned until the run was resumed." in verified(run.path)
    assert not (run.path / "superseded").exists()
    assert not run.rounds_file.stat().st_mode & 0o077
    run.rounds_file.write_bytes(run.rounds_file.read_bytes().replace(b"audit pending", b"stole a model"))
    with pytest.raises(FedwardenError, match="not the record that the server signed"):
        verified(run.path)


def test_a_new_setting_is_compared_with_its_default(tmp_path, grid):
    with pytest.raises(FedwardenError, match=r"warden\.mode was 'enforce', now 'observe'"):
        serve(grid, tmp_path / "stopped", rounds=8, **{"warden.mode": "observe"})


def test_a_removed_setting_and_a_changed_default_stop_nothing(tmp_path, grid):
    state = load_state(tmp_path / "stopped/checkpoint.zip")
    state["terms"] |= {"warden.gone": 1, "gone": 2, "training.batch_size": 64}
    save_state(tmp_path / "stopped/checkpoint.zip", state)
    assert serve(grid, tmp_path / "stopped", rounds=8).summary().finished
    assert Checkpoint.load(tmp_path / "stopped").terms["training.batch_size"] == 64


def test_it_opens_whole_is_called_unsigned_and_takes_a_decision(tmp_path, grid):
    run = RunFolder(tmp_path / "finished")
    with pytest.raises(FedwardenError, match=r"is unsigned.*8 rounds can be read"):
        verified(run.path)
    page = write_report(run.path).read_text()
    assert "Unsigned" in page
    assert "1 of 5 clients is excluded" in page
    decide(run.path, "fraud", "h0", "it made up its patients")
    assert run.summary().clients[0].audited_share == 0
    assert serve(grid, run.path, rounds=8).summary().clients[0].decision == "fraud"


def test_its_secret_tells_whose_it_is(tmp_path, grid):
    ours, theirs, run = throwaway(tmp_path / "a", []), throwaway(tmp_path / "b", []), tmp_path / "stopped"
    save_state(
        run / "checkpoint.zip", load_state(run / "checkpoint.zip") | {"secret": private_secret(ours, 0)}
    )
    before = files(run)
    with pytest.raises(FedwardenError, match="another federation"):
        serve(grid, run, rounds=8, federation=theirs)
    assert files(run) == before
    second = serve(grid, tmp_path / "second", rounds=1, federation=ours, start_from=str(run))
    assert second.summary().clients[4].excluded
    assert serve(grid, run, rounds=8, federation=ours).summary().finished


def test_an_older_checkpoint_costs_nothing_newer(tmp_path, grid):
    run = tmp_path / "finished"
    newer = files(run)
    (run / "checkpoint.zip").write_bytes((tmp_path / "stopped/checkpoint.zip").read_bytes())
    serve(grid, run, rounds=8)
    kept = files(run / "superseded/1")
    assert [kept[name] for name in ("model.pt", "rounds.jsonl")] == [newer["model.pt"], newer["rounds.jsonl"]]
