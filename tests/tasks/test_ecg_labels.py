import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwarden.tasks.ecg.labels import CLASSES, NOT_STATED, OTHER, UNLABELLED, Marks, label_strips
from fedwarden.tasks.ecg.leads import choose_lead
from fedwarden.tasks.ecg.wfdb_files import UnusableRecord

SINUS = [(0, "+", "(N")]


def labels(marks, strips, **options):
    seconds, symbols, notes = zip(*sorted(marks, key=lambda mark: mark[0]), strict=True)
    found = label_strips(
        Marks(np.array(seconds, float), np.array(symbols), np.array(notes)), strips, **options
    )
    return [
        {UNLABELLED: "unlabelled", OTHER: "other", NOT_STATED: "not stated"}.get(label) or CLASSES[label]
        for label in found
    ]


def beats(start, stop, symbol="N"):
    return [(second + 0.5, symbol, "") for second in range(start, stop)]


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ([], "NSR"),
        ([(3, "V", "")], "PVC"),
        ([(3, "A", ""), (6, "V", "")], "PVC"),
        ([(3, "A", ""), (6, "R", "")], "APB"),
        ([(0, "+", "(B"), (3, "V", "")], "Bigeminy"),
        ([(0, "+", "(AFIB"), (7, "+", "(VT")], "VT"),
        ([(0, "+", "(AFIB"), (9, "+", "(VT")], "AFIB"),
        ([(9, "+", "(AFIB")], "other"),
        ([(0, "+", "(NOD")], "other"),
        ([(4, "Q", "")], "other"),
        ([(4, "~", ""), (5, '"', "MISSB")], "NSR"),
    ],
)
def test_precedence(extra, expected):
    assert labels(SINUS + beats(0, 10) + extra, 1) == [expected]


def test_a_rhythm_outlasts_empty_notes_and_comments():
    marks = [*beats(0, 40), (0, "+", "(B"), (9, "+", ""), (19, '"', "TS"), (30, "+", "(N")]
    assert labels(marks, 4) == ["Bigeminy"] * 3 + ["NSR"]


def test_where_the_labels_stop_nothing_is_assumed():
    assert labels([(0, "+", "(N"), *beats(0, 14), *beats(30, 40)], 5) == [
        *("NSR", "unlabelled", "unlabelled", "NSR", "unlabelled")
    ]
    assert labels([(0, "+", "(AFIB"), *beats(0, 10)], 2) == ["AFIB", "unlabelled"]


def test_rhythm_labels_need_no_beats():
    assert labels([(10, "+", "(NSR"), (20, "+", "(AFIB")], 4) == ["unlabelled", "NSR", "AFIB", "AFIB"]


@pytest.mark.parametrize("marks", [[(0, "+", "(N"), (10, "+", "(AFIB")], beats(0, 20)], ids=["afdb", "svdb"])
def test_sinus_rhythm_is_assumed_only_when_the_user_says_so(marks):
    assert labels(marks, 1) == ["not stated"]
    assert labels(marks, 1, assume_sinus=True) == ["NSR"]


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ([(10, "+", ")")], ["AFIB", "not stated", "not stated"]),
        ([(10, "+", "AFIB)")], ["AFIB", "not stated", "not stated"]),
        ([(10, "+", "VT)")], ["AFIB"] * 3),
        ([(10, "[", ""), (15, "V", ""), (20, "]", "")], ["AFIB", "other", "not stated"]),
        ([(10, "+", "(VFL"), (10.1, "[", ""), (20, "]", "")], ["AFIB", "VFL", "not stated"]),
        ([(5, "s", "(ST0+"), (12, "V", ""), (15, "s", "AST0+200"), (18, "s", "ST0+)")], ["AFIB"] * 3),
        ([(5, "T", "(T1-"), (15, '"', "(LEAD OFF)"), (16, "(", ""), (17, ")", "")], ["AFIB"] * 3),
        ([(10, "+", "(NOISE"), (15, "V", ""), (20, "+", "(PM")], ["AFIB", "other", "Paced"]),
        ([(3, "+", "(VFIB"), (10, "+", "(VER"), (20, "+", "(AF")], ["other", "IVR", "AFIB"]),
    ],
)
def test_what_ends_a_rhythm(marks, expected):
    assert labels([(0, "+", "(AFIB"), *beats(0, 30), *marks], 3) == expected


@given(
    st.lists(st.tuples(st.floats(0, 30), st.sampled_from("NNNNNNVAQ~"), st.just("")), min_size=1, max_size=60)
)
def test_normal_means_normal_beats_only(marks):
    for strip, label in enumerate(labels(SINUS + marks, 3)):
        inside = {symbol for second, symbol, _ in marks if second // 10 == strip} - {"~"}
        assert label != "NSR" or inside == {"N"}
        assert (label == "PVC") == ("V" in inside)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["V5", "MLII"], 1),
        (["V2", "V5"], 1),
        (["i", "ii", "iii"], 1),
        (["ECG I", "ECG Lead II"], 1),
        (["ECG", "ECG"], 0),
        (["RESP", "ECG1"], 1),
        (["ABP", "V", "III"], 2),
        ([None], 0),
        (["Resp", "ECG (mV)"], 1),
        (["MDC_ECG_LEAD_I", "MDC_ECG_LEAD_II"], 1),
    ],
)
def test_lead_is_chosen_by_name(names, chosen):
    assert choose_lead(names) == chosen


def test_a_channel_that_its_name_does_not_reveal_is_named_by_the_user():
    names = ["PLETH", "EEG Fpz-Cz", "MARS export", "MARS export"]
    with pytest.raises(UnusableRecord, match="--channel"):
        choose_lead(names)
    assert (choose_lead(names, "mars export"), choose_lead(names, "3")) == (2, 3)
    with pytest.raises(UnusableRecord, match="no channel '4'"):
        choose_lead(names, "4")
