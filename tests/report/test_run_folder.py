import csv
import json
import math

import pytest

from fedwarden.errors import FedwardenError
from fedwarden.records import ClientRound, ClientSummary, RoundRecord, RunSummary, Score
from fedwarden.run_folder import RunFolder

LARGEST_ID = 2**64 - 1


def record(number):
    client = ClientRound(
        node_id=LARGEST_ID, name="São\nJoão", status="used", scores={"mine": Score(value=math.inf)}
    )
    return RoundRecord(round=number, clients=[client])


@pytest.fixture
def run(tmp_path):
    folder = RunFolder(tmp_path / "runs" / "one")
    for number in (1, 2, 3):
        folder.append(record(number))
    return folder


def rewards(run):
    with (run.path / "rewards.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_rounds_come_back_as_written(run):
    assert run.rounds() == [record(1), record(2), record(3)]


def test_a_write_cut_at_any_byte_costs_only_its_own_round(run):
    whole = run.rounds_file.read_bytes()
    for length in range(0, len(whole), 23):
        run.rounds_file.write_bytes(whole[:length])
        kept = [record(number + 1) for number in range(whole[:length].count(b"\n"))]
        assert run.rounds() == kept
        run.append(record(9))
        assert run.rounds() == [*kept, record(9)]


@pytest.mark.parametrize(("through", "kept"), [(0, 0), (2, 2), (7, 3)])
def test_keep_rounds_drops_later_and_torn_lines(run, through, kept):
    lines = run.rounds_file.read_bytes().splitlines(keepends=True)
    run.rounds_file.write_bytes(b"".join(lines) + b'{"format":1,"rou')
    run.keep_rounds(through)
    assert run.rounds_file.read_bytes() == b"".join(lines[:kept])


def test_keep_rounds_before_the_first_round_writes_nothing(tmp_path):
    RunFolder(tmp_path).keep_rounds(0)
    assert not list(tmp_path.iterdir())


def test_a_run_without_a_summary_is_unfinished(run):
    assert not run.summary().finished


@pytest.mark.parametrize(("name", "cause"), [("", "neither"), ("gone", "does not exist"), ("file", "a file")])
def test_a_folder_that_is_no_run_says_why(tmp_path, name, cause):
    (tmp_path / "file").touch()
    for read in (RunFolder.rounds, RunFolder.summary):
        with pytest.raises(FedwardenError, match=f"not a run's folder.*{cause}"):
            read(RunFolder(tmp_path / name))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"{oops", "is damaged"),
        (b"\xff\x00", "is damaged"),
        (b"[" * 100_000, "is damaged"),
        (b'{"round": 1, "clients": 5}', "is damaged: clients"),
        (b'{"format": 2, "round": 1}', "has format 2"),
        (b'{"format": 2, "clients": 5}', "has format 2"),
    ],
    ids=range(6),
)
def test_bad_files_are_named_and_left_alone(run, text, message):
    stored = run.rounds_file.read_bytes() + text + b"\n"
    run.rounds_file.write_bytes(stored)
    run.summary_file.write_bytes(text)
    with pytest.raises(FedwardenError, match=f"rounds.jsonl, line 4, {message}"):
        run.keep_rounds(9)
    with pytest.raises(FedwardenError, match=f"summary.json {message}"):
        run.summary()
    assert run.rounds_file.read_bytes() == stored


def test_an_unwritable_place_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FedwardenError, match=r"cannot make the folder .*file"):
        RunFolder(tmp_path / "file").append(record(1))


def test_summary_and_rewards(run):
    client = ClientSummary(
        node_id=LARGEST_ID, name="St. Mary's, Köln", reported_size=900, reported_share=0.5, audited_share=0.1
    )
    summary = RunSummary(finished=True, test_error=0.1, clients=[client])
    run.write_summary(summary)
    assert run.summary() == summary
    assert json.loads(run.summary_file.read_text())["clients"][0]["node_id"] == LARGEST_ID
    assert rewards(run) == [
        {
            "node_id": f"'{LARGEST_ID}",
            "name": "St. Mary's, Köln",
            "reported_size": "900",
            "estimated_size": "",
            "overstated": "False",
            "excluded": "False",
            "reported_share": "0.5",
            "audited_share": "0.1",
        }
    ]


def test_names_stay_text_in_a_spreadsheet(run):
    marked = ["=1+1", "+1", "-A1", "@SUM(A1)", " =1", "\tx", "007", "1e5", "3/4"]
    plain = ["hospital-1", "12", "3rd Street", 'a"b\nc']
    run.write_summary(RunSummary(clients=[ClientSummary(node_id=1, name=name) for name in marked + plain]))
    assert [row["name"] for row in rewards(run)] == [f"'{name}" for name in marked] + plain
