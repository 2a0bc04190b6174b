"""The reward of a real run, decisions after it, what hospitals are told, and a run that follows it."""

import csv
import json
import logging
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from run_kit import before_round, files, local_grid, serve

from fedwarden.credentials import throwaway
from fedwarden.errors import FedwardenError
from fedwarden.records import Event
from fedwarden.run_folder import RunFolder
from fedwarden.server.decisions import decide
from fedwarden.server.orders import give_order
from fedwarden.verification import verified

pytestmark = pytest.mark.usefixtures("no_report")
CAST = ("honest",) * 5 + ("constant:strength=10:start=5",)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """h0 reports a thousandfold in round 1, h1 is revoked in round 9, and h5 turns to poison in round 5."""
    folder = tmp_path_factory.mktemp("rewards")
    grid, heard, events = local_grid(folder, CAST), {}, []
    for node, answer in grid.nodes.items():

        def listen(message, node=node, answer=answer):
            heard.setdefault(node, []).append(dict(message.content.config_records.get("notice", {})))
            reply = answer(message)
            if node == 10 and len(heard[node]) == 1:
                reply.content["metrics"]["num-examples"] *= 1000
            return reply

        grid.nodes[node] = listen
    grid.drain_events = lambda: [events.pop() for _ in events[:]]
    revoked = Event(kind="revoked", node_id=11, text="h1 was revoked.")
    before_round(grid, 9, lambda: grid.nodes.update({11: lambda _: events.append(revoked)}))
    grid.node_names = lambda: {n: f"h{n - 10}" for n in grid.nodes if n != 11 or len(heard.get(10, ())) < 18}
    serve(grid, folder / "run", rounds=12, federation=throwaway(folder, ["h2"]))
    (folder / "heard.json").write_text(json.dumps(heard))
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original / "run", tmp_path / "run")


def shares(run, column="audited_share"):
    return [getattr(client, column) for client in RunFolder(run).summary().clients]


def ledger(run):
    with (run / "ledger.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def statement(run, name):
    return json.loads((run / f"statements/{name}.json").read_text())["statement"]


def test_the_liar_the_revoked_and_the_sleeper_gain_nothing(run):
    assert shares(run) == pytest.approx([0.25, 0, 0.25, 0.25, 0.25, 0])
    *others, sleeper = shares(run, "forfeited_share")
    assert others == pytest.approx([0, 8 / 56, 0, 0, 0])
    assert 0 < sleeper < 6 / 54
    assert shares(run, "reported_share")[0] > 0.93
    assert shares(run, "overstated")[:5] == [True] + [False] * 4
    totals = Counter()
    for row in ledger(run):
        totals[row["name"]] += float(row["share"])
    assert [totals[f"h{number}"] for number in range(6)] == pytest.approx(shares(run))
    assert [ledger(run)[0][column] for column in ("round", "reported_size", "paid_size")] == [
        "1",
        "300000",
        "300",
    ]


def test_the_ledger_and_the_statements_follow_an_appeal_and_a_fraud(original, run):
    rounds = (run / "rounds.jsonl").read_bytes()
    decide(run, "appeal", "h5", "a faulty driver, as h2 and H3. confirmed", size=300)
    assert shares(run) == pytest.approx([0.2, 0, 0.2, 0.2, 0.2, 0.2])
    decide(run, "fraud", "h3", "copied records")
    decide(run, "fraud", "h4", "counted twice", size=150)
    assert shares(run) == pytest.approx(np.array([2, 0, 2, 0, 1, 2]) / 7)
    assert sum(float(row["share"]) for row in ledger(run)) == pytest.approx(1)
    assert verified(run)
    assert (run / "rounds.jsonl").read_bytes() == rounds
    assert statement(run, "h5")["standing"] == "appeal upheld"
    assert "as [another hospital] and [another hospital]. confirmed" in statement(run, "h5")["reasons"][0]
    assert "Share of the reward: 28.57%." in verified(run / "statements/h2.json", credentials=original / "h2")
    decided = shares(run)
    (run / "summary.json").unlink()
    serve(local_grid(original, CAST), run, rounds=12, federation=original / "server")
    assert shares(run) == decided


def test_an_appeal_over_a_size_needs_the_size(run):
    before = files(run)
    with pytest.raises(FedwardenError, match="with --size"):
        decide(run, "appeal", "h0", "it says so")
    with pytest.raises(FedwardenError, match="not UTF-8"):
        decide(run, "fraud", "h0", "M\udcfcller said so")
    assert files(run) == before
    decide(run, "appeal", "h0", "a typing error", size=300)
    assert (shares(run)[0], shares(run, "overstated")[0]) == (0.25, False)


def test_a_decision_needs_the_runs_own_federation(run, tmp_path):
    with pytest.raises(FedwardenError, match="another federation"):
        decide(run, "fraud", "h0", "why not", federation=throwaway(tmp_path, []))


def test_a_statement_is_for_one_hospital_and_cannot_be_changed(original, run):
    for number in range(6):
        text = json.dumps(statement(run, f"h{number}"))
        assert [other for other in range(6) if f"h{other}" in text] == [number]
    with pytest.raises(FedwardenError, match="of 'h3', not of h2"):
        verified(run / "statements/h3.json", credentials=original / "h2")
    own = run / "statements/h2.json"
    own.write_bytes(own.read_bytes().replace(b"\n", b"\r\n"))
    assert verified(own)
    own.write_bytes(own.read_bytes().replace(b'"share": 0.25', b'"share": 0.35'))
    with pytest.raises(FedwardenError, match="not what a server signed"):
        verified(own)


def test_only_the_flagged_get_a_notice_and_it_holds_no_score(original, run):
    heard = json.loads((original / "heard.json").read_text())
    told = {node: {one["notice"] for one in notices if one} for node, notices in heard.items()}
    since = shares(run, "excluded_since")[5]
    assert (
        f"is excluded since round {since}, on suspicion of poisoning: its updates are not used" in told["15"]
    )
    assert any("more examples than" in text for text in told["10"])
    assert not told["12"] | told["13"] | told["14"]


def test_a_hospital_logs_a_notice_once_and_its_end(tmp_path, caplog):
    caplog.set_level(logging.INFO, "fedwarden.client")
    grid, run = local_grid(tmp_path), tmp_path / "run"
    before_round(grid, 2, lambda: give_order(run, "exclude", "h1", "audit pending"))
    before_round(grid, 3, lambda: (run / "orders.json").unlink())
    before_round(grid, 4, lambda: give_order(run, "readmit", "h1", "audit passed"))
    serve(grid, run, rounds=5)
    assert [text.partition("this hospital ")[2] for text in caplog.messages if "Notice" in text] == [
        "is excluded since round 2, by the coordinator: its updates are not used.",
        "is in good standing again.",
    ]


@pytest.mark.parametrize(
    ("source", "ours", "excluded"),
    [("", True, ["h3", "h5"]), ("", False, []), ("model.pt", True, [])],
    ids=["the same federation", "another", "a model file"],
)
def test_a_run_starts_from_another(original, run, tmp_path, source, ours, excluded):
    decide(run, "fraud", "h3", "copied records")
    grid, sent = local_grid(tmp_path, ["honest"] * 6), []
    first = grid.nodes[10]
    grid.nodes[10] = lambda message: sent.append(message.content["arrays"]) or first(message)
    config = {"rounds": 1, "federation": original / "server" if ours else throwaway(tmp_path, [])}
    second = serve(grid, tmp_path / "second", start_from=str(run / source), **config)
    assert (sent[0]["0.weight"].numpy() == torch.load(run / "model.pt")["0.weight"].numpy()).all()
    assert [entry.name for entry in second.rounds()[0].clients if entry.status == "excluded"] == excluded
    shutil.rmtree(run)
    assert serve(grid, second.path, start_from=str(run / source), **config).summary().finished
    with pytest.raises(FedwardenError, match="start_from was"):
        serve(grid, second.path, start_from=str(tmp_path), **config)


@pytest.mark.parametrize(
    ("model", "source", "named"),
    [
        ({"0.weight": torch.zeros(2)}, "model.pt", "does not fit this task's, first at '0.weight'"),
        ([1, 2], "model.pt", "holds more than weights"),
        ({}, "", "model.pt is not the file that the server signed"),
        ({}, "gone", "no such run or model file"),
    ],
)
def test_a_bad_source_is_named(run, tmp_path, model, source, named):
    torch.save(model, run / "model.pt")
    with pytest.raises(FedwardenError, match=named):
        serve(local_grid(tmp_path), tmp_path / "second", start_from=str(run / source))
    assert not (tmp_path / "second/checkpoint.zip").exists()


def test_observing_gives_the_verdict_and_the_plain_strategys_model(tmp_path):
    grid = local_grid(tmp_path, ("honest",) * 4 + ("constant:strength=10",))
    observed = serve(grid, tmp_path / "observed", rounds=8, **{"warden.mode": "observe"})
    plain = serve(grid, tmp_path / "plain", rounds=8, defence="none")
    assert (observed.summary().mode, observed.summary().clients[4].excluded) == ("observe", True)
    torch.testing.assert_close(torch.load(observed.path / "model.pt"), torch.load(plain.path / "model.pt"))
