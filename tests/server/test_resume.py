import errno
import os
from itertools import count

import pytest
from run_kit import blobs, files, local_grid, result, serve

from fedwarden.errors import FedwardenError
from fedwarden.server.orders import give_order
from fedwarden.state_file import save_state
from fedwarden.verification import verified

pytestmark = pytest.mark.usefixtures("no_report")
ATTACKED = ("honest",) * 4 + ("constant:strength=10:start=3",)


class Killed(BaseException):
    pass


def stopped_at_write(number, monkeypatch, *args, failure=Killed, **config):
    """Run until the `number`th file is written but not yet in place. False if the run ended first."""
    writes = count(1)

    def fsync(_):
        if next(writes) == number:
            raise failure

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        try:
            serve(*args, **config)
        except Killed:
            return True
    return False


@pytest.fixture
def half_done(tmp_path, monkeypatch):
    assert stopped_at_write(15, monkeypatch, local_grid(tmp_path), tmp_path / "run")
    return tmp_path / "run"


def test_a_run_that_dies_at_any_write_resumes_to_the_same_result(tmp_path, monkeypatch):
    grid, config = local_grid(tmp_path, ["honest"] * 3), {"rounds": 2, "strategy": "fedadam"}
    serve(grid, tmp_path / "unbroken", **config)
    for write in count(1):
        if not stopped_at_write(write, monkeypatch, grid, tmp_path / f"run{write}", **config):
            break
        if (tmp_path / f"run{write}/summary.json").exists():
            assert verified(tmp_path / f"run{write}")
        serve(grid, tmp_path / f"run{write}", **config)
        assert result(tmp_path / f"run{write}") == result(tmp_path / "unbroken")
    assert write > 10


@pytest.mark.parametrize(
    "config",
    [
        {"strategy": "fedavgm"},
        {"strategy": "fedyogi", "participation": 0.8, "warden.baselines.std-num-dagmm": "observe"},
        {"strategy": "fedavgm", "defence": "none"},
    ],
)
def test_votes_exclusions_and_momentum_outlast_a_restart_in_every_round(tmp_path, monkeypatch, config):
    grid = local_grid(tmp_path, ATTACKED)
    unbroken = serve(grid, tmp_path / "unbroken", rounds=14, **config)
    assert unbroken.summary().clients[-1].excluded == ("defence" not in config)
    restarts = 0
    while stopped_at_write(10, monkeypatch, grid, tmp_path / "run", rounds=14, **config):
        restarts += 1
    assert restarts >= 12
    assert result(tmp_path / "run") == result(tmp_path / "unbroken")


def test_a_secret_that_the_server_drew_itself_is_kept(tmp_path, monkeypatch):
    grid, config = local_grid(tmp_path, ["honest"] * 8), {"secret": None, "participation": 0.5}
    assert stopped_at_write(3, monkeypatch, grid, tmp_path / "run", **config)
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/checkpoint.zip").write_bytes((tmp_path / "run/checkpoint.zip").read_bytes())
    for name in ("run", "copy", "fresh"):
        serve(grid, tmp_path / name, **config)
    assert result(tmp_path / "run") == result(tmp_path / "copy") != result(tmp_path / "fresh")


def test_an_order_given_while_the_server_is_down_is_followed_once(tmp_path, half_done, monkeypatch):
    give_order(half_done, "exclude", "h2", "contract ended")
    assert stopped_at_write(10, monkeypatch, local_grid(tmp_path), half_done)
    run = serve(local_grid(tmp_path), half_done)
    kinds = [event.kind for record in run.rounds() for event in record.events]
    assert (kinds.count("excluded"), kinds.count("resumed")) == (1, 2)
    assert run.summary().clients[2].excluded


@pytest.mark.parametrize("write", range(10, 15))
def test_a_full_disk_is_named_and_the_run_goes_on_when_there_is_room(tmp_path, monkeypatch, write):
    grid, full = local_grid(tmp_path), OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with pytest.raises(FedwardenError, match=r"cannot write .*: No space left on device"):
        stopped_at_write(write, monkeypatch, grid, tmp_path / "run", failure=full)
    assert result(serve(grid, tmp_path / "run").path) == result(serve(grid, tmp_path / "unbroken").path)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"rounds": 5}, "rounds was 4, now 5"),
        ({"training.batch_size": 8}, "training.batch_size was 32, now 8"),
        ({"warden.interval": 7}, "warden.interval was"),
        ({"defence": "none"}, "defence was 'warden', now 'none'"),
        ({"eval_data": "own"}, "eval_data was None, now '100 examples"),
    ],
)
def test_changed_settings_are_named_and_nothing_is_touched(tmp_path, half_done, monkeypatch, change, named):
    monkeypatch.chdir(blobs(tmp_path / "own", 5).parent)
    before = files(half_done)
    with pytest.raises(FedwardenError, match=named):
        serve(local_grid(tmp_path), half_done, **change)
    assert files(half_done) == before


def test_the_deadline_and_the_quorum_may_change(tmp_path, half_done):
    assert serve(local_grid(tmp_path), half_done, deadline=5, quorum=3).summary().finished


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[content.index(b"\x93NUMPY") + 200] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:1000]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (flip_a_byte, "is damaged"),
        (lambda path: save_state(path, {"other": 1}), "is not a server's checkpoint"),
        (lambda path: path.unlink(), "holds results but no checkpoint"),
    ],
)
def test_a_damaged_checkpoint_is_named_and_nothing_is_touched(tmp_path, half_done, damage, named):
    damage(half_done / "checkpoint.zip")
    before = files(half_done)
    with pytest.raises(FedwardenError, match=named):
        serve(local_grid(tmp_path), half_done)
    assert files(half_done) == before
