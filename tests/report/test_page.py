import math
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_runs import hospitals, invent_run

from fedwarden.errors import FedwardenError
from fedwarden.records import ClientRound, ClientSummary, Event, RoundRecord, RunSummary, Score
from fedwarden.report.clients import standings
from fedwarden.report.confusion import confusion_table
from fedwarden.report.history import History
from fedwarden.report.page import write_report
from fedwarden.report.timeline import Timeline, squeeze
from fedwarden.report.wording import round_list
from fedwarden.run_folder import RunFolder


def one_client(number, status="used", events=(), **fields):
    client = ClientRound(node_id=7, name="north", status=status, **fields)
    return RoundRecord(round=number, clients=[client], events=list(events))


def history_of(path, records):
    run = RunFolder(path)
    for record in records:
        run.append(record)
    return History().caught_up(run)


def fedwarden(*arguments):
    command = [sys.executable, "-c", "from fedwarden.cli.main import main; main()", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_command_prints_the_path_of_the_page(tmp_path):
    invent_run(tmp_path, hospitals(1), 2, tests=["median-du"])
    assert fedwarden("report", tmp_path).stdout == f"{tmp_path / 'report.html'}\n"
    assert "://" not in (tmp_path / "report.html").read_text()


def test_the_command_refuses_a_folder_that_is_no_run(tmp_path):
    done = fedwarden("report", tmp_path)
    assert done.returncode == 1
    assert "is not a run's folder" in done.stderr
    assert not list(tmp_path.iterdir())


def test_the_page_can_go_elsewhere_but_not_over_the_run(tmp_path):
    run = RunFolder(tmp_path / "run")
    run.write_summary(RunSummary())
    assert "No round has finished yet" in write_report(run.path, tmp_path / "a.html").read_text()
    with pytest.raises(FedwardenError, match=r"ends in \.html"):
        write_report(run.path, run.summary_file)
    assert run.summary() == RunSummary()


def test_an_exclusion_outlasts_absence_and_ends_with_readmission(tmp_path):
    def verdict(*records):
        return standings(RunSummary(), history_of(tmp_path, records))[0].verdict

    out = Event(kind="excluded", text="Too far.", node_id=7)
    absent = verdict(one_client(1, "held", [out]), one_client(2, "excluded"), one_client(3, "absent"))
    assert (absent.excluded, absent.excluded_since, absent.reasons) == (True, 1, ["Too far."])
    back = verdict(one_client(4, "excluded", [Event(kind="readmitted", text="", node_id=7)]))
    assert (back.excluded, back.reasons) == (False, [])
    assert verdict(one_client(5), one_client(6, "excluded", reason="By hand.")).excluded_since == 6


def test_rounds_after_the_summary_overrule_it(tmp_path):
    history = history_of(tmp_path, [one_client(1), one_client(2, "excluded", reason="Too far.")])
    stored = [ClientSummary(node_id=7, name="north", audited_share=1)]
    [client] = standings(RunSummary(finished=True, rounds=1, clients=stored), history)
    assert (client.verdict.excluded_since, client.verdict.audited_share) == (2, 1)


def test_history_starts_again_when_a_resume_rewrites_rounds(tmp_path):
    run = RunFolder(tmp_path)
    history = history_of(tmp_path, [one_client(1), one_client(2, "held")])
    run.append(one_client(3))
    assert history.caught_up(run) is history
    assert history.rounds == [1, 2, 3]
    run.keep_rounds(1)
    for number in (2, 3, 4):
        run.append(one_client(number, "absent"))
    rounds = history.caught_up(run).clients[7].rounds
    assert (rounds["used"], rounds["held"], rounds["absent"]) == ([1], [], [2, 3, 4])


def test_one_bad_round_in_a_thousand_stays_visible(tmp_path):
    records = [one_client(number, suspicion=0.5) for number in range(1, 1001)]
    records[616] = one_client(617, "held", suspicion=3)
    (tmp_path / "rounds.jsonl").write_text("".join(f"{record.model_dump_json()}\n" for record in records))
    timeline = Timeline(history_of(tmp_path, []))
    assert timeline.spells(0) == [("used", 0, 77), ("held", 77, 1), ("used", 78, 47)]
    assert "76.5,80 77.5,10 78.5,80" in timeline.trace(0)


@pytest.mark.parametrize(
    ("value", "threshold", "scale", "drawn"),
    [(3, 2, "multiple", 1.5), (-1, -4, "margin", 3), (1, 0, "margin", 1), (-5, None, "raw", -5)],
)
def test_a_score_is_drawn_on_the_right_side_of_any_threshold(tmp_path, value, threshold, scale, drawn):
    history = history_of(tmp_path, [one_client(1, scores={"mine": Score(value=value, threshold=threshold)})])
    scores = Timeline(history).scores(history.scores["mine"])
    assert (scores.scale, scores.table.tolist()) == (scale, [[drawn]])


@given(st.floats(allow_nan=False))
def test_squeeze_keeps_the_side_of_the_threshold(multiple):
    height = squeeze(np.array(multiple))
    assert 0.5 <= height <= 1 if multiple >= 1 else 0 <= height <= 0.5


@pytest.mark.filterwarnings("error")
def test_figures_that_are_not_finite_do_not_break_the_page(tmp_path):
    for number, odd in enumerate([math.nan, math.inf, -math.inf, 1e308, -1e308, 0], start=1):
        scores = {
            "raw": Score(value=odd),
            "both": Score(value=odd, threshold=odd),
            "nan": Score(value=math.nan),
        }
        record = one_client(number, suspicion=odd, scores=scores, reported_size=2**63, estimated_size=1)
        record.metrics = {"test_error": odd, "never": math.nan}
        RunFolder(tmp_path).append(record)
    assert write_report(tmp_path).read_text().count('class="chart"') == 6


def test_the_users_matplotlib_settings_are_neither_used_nor_changed(tmp_path):
    RunFolder(tmp_path).append(RoundRecord(round=1, metrics={"loss": 1}))
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        assert ">Round</text>" in write_report(tmp_path).read_text()
        assert matplotlib.rcParams["svg.fonttype"] == "path"


def test_rare_classes_keep_their_support_and_count_as_mistakes():
    matrix = (np.diag(np.arange(100, 125)) + 1).tolist()
    table = confusion_table(RunSummary(classes=[*"abcdefghijklmnopqrstuvwx", " "], confusion=matrix))
    assert table.columns[-2:] == ["' '", "any other"]
    assert [row.name for row in table.rare] == list("edcba")
    assert all(sum(row.counts) == row.support and row.counts[-1] == 5 for row in table.rows)
    assert sum(row.support for row in table.rows + table.rare) == np.sum(matrix)


def test_a_ragged_confusion_matrix_is_named():
    with pytest.raises(FedwardenError, match="confusion"):
        confusion_table(RunSummary(confusion=[[1, 2], [3]]))


@pytest.mark.parametrize(
    ("rounds", "text"),
    [
        ([4], "round 4"),
        ([3, 4, 5, 9], "rounds 3–5, 9"),
        ([1, 2, 4, 6, 8, 10], "rounds 4, 6, 8, 10 and 2 earlier"),
    ],
)
def test_round_list(rounds, text):
    assert round_list(rounds) == text
