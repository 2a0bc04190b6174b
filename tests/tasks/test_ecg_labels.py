import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwarden.tasks.ecg.labels import CLASSES, OTHER, UNLABELLED, Marks, label_strips
from fedwarden.tasks.ecg.leads import choose_lead


def labels(marks, strips):
    seconds, symbols, notes = zip(*sorted(marks), strict=True)
    found = label_strips(Marks(np.array(seconds, float), np.array(symbols), np.array(notes)), strips)
    return [{UNLABELLED: "unlabelled", OTHER: "other"}.get(label) or CLASSES[label] for label in found]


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
    assert labels(beats(0, 10) + extra, 1) == [expected]


def test_a_rhythm_outlasts_empty_notes_and_comments():
    marks = [*beats(0, 40), (0, "+", "(B"), (9, "+", ""), (19, '"', "TS"), (30, "+", "(N")]
    assert labels(marks, 4) == ["Bigeminy"] * 3 + ["NSR"]


def test_where_the_labels_stop_nothing_is_assumed():
    assert labels([(0, "+", "(N"), *beats(0, 14), *beats(30, 40)], 5) == [
        *("NSR", "unlabelled", "unlabelled", "NSR", "unlabelled")
    ]
    assert labels([(0, "+", "(AFIB"), *beats(0, 10)], 2) == ["AFIB", "unlabelled"]


def test_rhythm_labels_need_no_beats():
    assert labels([(10, "+", "(N"), (20, "+", "(AFIB")], 4) == ["unlabelled", "NSR", "AFIB", "AFIB"]


@given(
    st.lists(st.tuples(st.floats(0, 30), st.sampled_from("NNNNNNVAQ~"), st.just("")), min_size=1, max_size=60)
)
def test_normal_means_normal_beats_only(marks):
    for strip, label in enumerate(labels(marks, 3)):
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
        (["PLETH", "RESP", "EEG Fpz-Cz"], None),
    ],
)
def test_lead_is_chosen_by_name(names, chosen):
    assert choose_lead(names) == chosen
