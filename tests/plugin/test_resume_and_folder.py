import zipfile
from pathlib import Path

import numpy as np
import pytest
from flwr.app import MetricRecord
from flwr.serverapp.strategy import FedAvg
from plugin_rig import (
    ATTACKER,
    NODES,
    BareGrid,
    Clients,
    arrays,
    assert_same,
    built_in,
    excluded,
    first_model,
    flowers_log,
    one_round,
    run,
)

from fedwarden import FedwardenError, Warden, WardenSettings
from fedwarden.run_folder import RunFolder


class Counting(FedAvg):
    calls = 0

    def aggregate_train(self, server_round, replies):
        self.calls += 1
        return super().aggregate_train(server_round, replies)


class CountingWithHooks(Counting):
    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


def attacked():
    return BareGrid(Clients(ATTACKER))


@pytest.mark.parametrize(
    "inner",
    [
        FedAvg,
        lambda: built_in("FedAvgM")(server_momentum=0.5),
        lambda: built_in("FedAdam")(),
        CountingWithHooks,
    ],
)
def test_a_resumed_run_is_the_uninterrupted_one(inner, tmp_path):
    whole, first, second = Warden(inner(), seed=1), Warden(inner(), seed=1), Warden(inner())
    expected = run(whole, attacked(), 6)
    model = arrays(run(first, attacked(), 2).arrays)
    first.save(tmp_path / "warden.zip")
    second.load(str(tmp_path / "warden.zip"))
    assert_same(arrays(run(second, attacked(), 4, model).arrays), arrays(expected.arrays))
    assert second.verdicts() == whole.verdicts() and excluded(second) == [ATTACKER]
    assert second.last_round.round == 6
    assert getattr(second, "calls", 6) == 6


@pytest.mark.parametrize("number", [1, 3])
def test_another_loop_may_count_from_one_or_go_on(number):
    first, second = Warden(FedAvg()), Warden(FedAvg())
    run(first, rounds=2)
    second.load_state_dict(first.state_dict())
    for later in (0, 1):
        one_round(second, BareGrid(), number=number + later)
    assert second.last_round.round == 4


def test_state_that_is_out_of_reach_is_named_once():
    warden = Warden(Counting())
    with flowers_log() as lines:
        run(warden, rounds=1)
        assert not any("Counting has no state_dict" in line for line in lines)
        warden.load_state_dict(warden.state_dict())
        Warden(CountingWithHooks()).state_dict()
    assert sum("has no state_dict" in line for line in lines) == 1


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(tmp_path):
    warden = Warden(FedAvg(), seed=1)
    run(warden, attacked())
    with pytest.raises(FedwardenError, match="of FedAdam, not of FedAvg"):
        warden.load_state_dict(Warden(built_in("FedAdam")()).state_dict())
    with pytest.raises(FedwardenError, match="not a state of Warden"):
        warden.load_state_dict({})
    with pytest.raises(FedwardenError, match="unreadable"):
        warden.load(tmp_path / "missing.zip")
    assert excluded(warden) == [ATTACKER]


def test_state_that_a_file_cannot_hold_is_named(tmp_path):
    inner = CountingWithHooks()
    inner.calls = {1, 2}
    with pytest.raises(FedwardenError, match="cannot hold a set"):
        Warden(inner).save(tmp_path / "warden.zip")
    assert not list(tmp_path.iterdir())


def test_no_file_is_written_without_a_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(Warden(FedAvg()), attacked())
    assert not list(tmp_path.iterdir())


def test_out_holds_the_run_and_is_only_ever_continued(tmp_path):
    out, state = tmp_path / "runs" / "one", tmp_path / "warden.zip"
    warden, folder = Warden(FedAvg(), seed=1, out=str(out)), RunFolder(out)

    def crash_in_round_4(round, model):
        if round == 3:
            warden.save(state)
        if round == 4:
            raise KeyboardInterrupt
        return MetricRecord({"test_error": 0.25})

    with pytest.raises(KeyboardInterrupt):
        run(warden, attacked(), 6, evaluate_fn=crash_in_round_4)
    assert [one.round for one in folder.rounds()] == [1, 2, 3, 4] and not folder.summary().finished
    assert folder.rounds()[2].metrics.keys() == {"loss", "accuracy", "test_error"}

    resumed = Warden(FedAvg(), out=out)
    resumed.load(state)
    run(resumed, attacked(), 3)
    assert [one.round for one in folder.rounds()] == [1, 2, 3, 4, 5, 6] and folder.summary().finished
    assert [client.name for client in folder.summary().clients if client.excluded] == ["node 16"]
    assert "node 16" in (out / "report.html").read_text()

    written = {path: path.read_bytes() for path in out.iterdir()}
    fresh, rewound, stranger = (Warden(FedAvg(), out=out) for _ in range(3))
    rewound.load(state)
    run(other := Warden(FedAvg()), rounds=6)
    stranger.load_state_dict(other.state_dict())
    for intruder in (fresh, rewound, stranger):
        with pytest.raises(FedwardenError, match="already holds a run"):
            run(intruder)
    assert {path: path.read_bytes() for path in out.iterdir()} == written


def test_a_folder_that_cannot_be_made_stops_the_run_before_it_trains(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(FedwardenError, match="taken"):
        run(Warden(FedAvg(), out=tmp_path / "taken"), BareGrid(answer=pytest.fail))


def test_a_write_that_fails_later_does_not_lose_the_model(tmp_path):
    warden = Warden(
        FedAvg(), out=tmp_path / "run", on_round=lambda _: (tmp_path / "run" / "report.html").mkdir()
    )
    with flowers_log() as lines:
        assert run(warden, rounds=1).arrays
    assert any("not up to date" in line for line in lines)


def test_a_state_and_a_folder_of_release_0_3_go_on(tmp_path):
    zipfile.ZipFile(Path(__file__).with_name("warden-format-1.zip")).extractall(tmp_path)
    warden = Warden(built_in("FedAvgM")(server_momentum=0.5), out=tmp_path / "run")
    warden.load(tmp_path / "warden.zip")
    assert warden.momentum_vector is not None
    run(warden, attacked(), 1, dict(np.load(tmp_path / "model.npz")))
    assert excluded(warden) == [ATTACKER] and not any(" state " in note for note in warden.last_round.notes)
    assert [one.round for one in RunFolder(tmp_path / "run").rounds()] == [1, 2, 3, 4, 5]


def renumbered(by):
    return BareGrid(Clients(ATTACKER + by), [node + by for node in NODES])


def test_verdicts_follow_identities_to_new_node_ids():
    first, second = (Warden(FedAvg(), identities={n + by: f"site {n}" for n in NODES}) for by in (0, 100))
    first.exclude("site 11", "its scanner is faulty")
    model = arrays(run(first, attacked()).arrays)
    second.load_state_dict(first.state_dict())
    run(second, renumbered(100), 1, model)
    assert {one.name for one in second.last_round.clients if one.status == "excluded"} == {
        "site 11",
        "site 16",
    }
    assert len(second.verdicts()) == 7 and not any(" state " in note for note in second.last_round.notes)
    second.readmit(111, "mended")
    assert [verdict.name for verdict in second.verdicts() if verdict.excluded] == ["site 16"]


def test_a_node_that_lingers_under_an_identity_does_not_stand_in_its_successors_way():
    grid = BareGrid(lambda one: None if one.metadata.dst_node_id == 10 else Clients()(one))
    warden = Warden(FedAvg(), identities={10: "north", 11: "north", 12: "south", 13: "south"})
    one_round(warden, grid)
    status = {entry.name: entry.status for entry in warden.last_round.clients}
    assert (status["north"], status["south"], len(status)) == ("used", "refused", 5)


@pytest.mark.parametrize(("by", "rounds", "words"), [(100, 2, "None of this round's"), (0, 1, "not the one")])
def test_a_resume_that_does_not_fit_says_so(by, rounds, words):
    first, second = Warden(FedAvg()), Warden(FedAvg())
    run(first, rounds=2)
    second.load_state_dict(first.state_dict())
    model = arrays(run(FedAvg(), rounds=rounds).arrays)
    with flowers_log() as lines:
        run(second, renumbered(by), 2, model)
    assert [words in line for line in lines if " state " in line] == [True]
    assert sum(verdict.weight for verdict in second.verdicts()) == pytest.approx(1)


def test_a_client_that_is_never_to_be_excluded_is_only_bounded():
    warden = Warden(FedAvg(), WardenSettings(never_exclude=["ours"]), identities={ATTACKER: "ours"})
    model = arrays(run(warden, attacked(), 6).arrays)
    assert not excluded(warden)
    assert np.linalg.norm(model["weight"]) < np.linalg.norm(first_model()["weight"])


def test_a_round_does_not_go_through_all_who_were_ever_seen(monkeypatch):
    warden = Warden(FedAvg())
    monkeypatch.setattr(warden.referee, "verdicts", pytest.fail)
    assert run(warden, attacked()).train_metrics_clientapp[4]["warden/excluded"] == 1
