"""No patient is on both sides, and the figures say how few there are."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from resting_samples import signal, write_dicom, write_edf, write_wfdb
from scipy.stats import binomtest, mannwhitneyu

from fedwarden.metrics import auroc, clustered_variance, interval
from fedwarden.record_settings import RecordSettings
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.ecg.check import check_folder
from fedwarden.tasks.ecg.patients import held_out, patient_number


def patients(folder, **settings):
    groups = {}
    for entry in load_task("ecg12", records=RecordSettings(**settings)).inventory(folder).entries:
        groups.setdefault(entry.patient, []).append(entry.name)
    return sorted(groups.values())


def test_every_way_to_say_whose_a_record_is(tmp_path):
    write_wfdb(tmp_path / "a1", comments=["Patient: 0042"])
    write_dicom(tmp_path / "a2.dcm", patient="42")
    write_edf(tmp_path / "a3.edf", patient="42")
    write_wfdb(tmp_path / "a4")
    (tmp_path / "patients.csv").write_text("Record;Patient ID\na4;42.0\n")
    for name in ("b1", "b2"):
        write_dicom(tmp_path / f"{name}.dcm", patient="Anonymous")
    assert patients(tmp_path) == [["a1", "a2", "a3", "a4"], ["b1"], ["b2"]]
    assert patients(tmp_path, patient="^(.)") == [["a1", "a2", "a3", "a4"], ["b1", "b2"]]


def test_namesakes_are_two_patients_and_copies_are_one(tmp_path):
    for place, seed in {"a": 1, "b": 2, "copy of a": 1}.items():
        write_wfdb(tmp_path / place / "ecg", signal(seed))
    assert patients(tmp_path) == [["a/ecg", "copy of a/ecg"], ["b/ecg"]]


def test_the_public_databases_conventions(real_data):
    assert [group for group in patients(real_data / "mitdb") if len(group) > 1] == [["201", "202"]]
    assert [len(group) for group in patients(real_data / "other-wfdb/cpsc2021")] == [3] * 6


def test_ten_second_records_get_a_test_set_of_whole_patients(tmp_path):
    for record in range(30):
        write_wfdb(tmp_path / f"r{record}", signal(0, 100), ["Dx: AF", f"Patient: p{record // 3}"], rate=100)
    split, found = load_task("ecg12").load(tmp_path), check_folder(tmp_path)
    assert set(split.train.patient).isdisjoint(split.test.patient)
    assert 0 < len(split.test) == 3 * found.patients["test"] == sum(r.test for r in found.records) < 15


@given(st.integers(2, 300), st.text(max_size=3))
def test_both_sides_have_a_patient_and_nobody_trained_on_is_tested_later(count, prefix):
    numbers = np.array([patient_number(f"{prefix}{n}") for n in range(count + 50)])
    before, after = held_out(numbers[:count]), held_out(numbers)[:count]
    assert 0 < before.sum() < count
    assert (before != after).sum() <= (count < 40)


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=40), st.lists(st.integers(0, 9), min_size=1, max_size=40)
)
def test_the_auroc_of_histograms_is_mann_and_whitneys(without, having):
    area, variance = auroc(np.bincount(without, minlength=10), np.bincount(having, minlength=10))
    assert area == pytest.approx(mannwhitneyu(having, without).statistic / len(having) / len(without))
    assert 0 <= variance <= 0.5


def interval_of(right, examples):
    share, moments = (
        right.sum() / examples.sum(),
        np.array([right @ right, right @ examples, examples @ examples]),
    )
    variance = clustered_variance(share, examples.sum(), moments, len(right))
    return interval(share, variance, len(right), examples.sum())


def test_with_one_example_a_patient_the_interval_is_the_binomial_one():
    found = interval_of(np.sign(np.arange(500) % 5), np.ones(500))
    assert found == pytest.approx(binomtest(400, 500).proportion_ci(), abs=0.001)


def test_the_interval_holds_other_patients_where_patients_differ_widely():
    rng, examples = np.random.default_rng(0), np.full(12, 180)
    lows = [interval_of(rng.binomial(180, rng.beta(1.2, 0.4, 12)), examples)[0] for _ in range(400)]
    assert np.mean(np.array(lows) > 0.75) < 0.08
    assert np.median(lows) > 0.4
