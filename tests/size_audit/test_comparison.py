import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden.strategies.detectors.size_audit.comparison import compare
from fedwarden.strategies.detectors.size_audit.marks import MARKS
from fedwarden.strategies.detectors.size_audit.profiles import Profiles
from fedwarden.strategies.detectors.size_audit.reader import shipped


def compared(sizes, marks):
    count = len(sizes)
    return compare(
        Profiles(list(range(count)), np.full(count, 5), np.ones(count, bool), sizes, marks), shipped().prior
    )


def test_a_fifth_far_off_the_line_do_not_bend_it():
    rng, sizes = np.random.default_rng(0), np.linspace(4, 7, 20)
    marks = rng.normal(0, 0.02, (20, len(MARKS)))
    marks[:, :5] += 0.7 * sizes[:, None]
    marks[2::5, :5] -= 1
    inputs, _ = compared(sizes, marks)
    assert inputs["length.slope"] == pytest.approx(0.7, abs=0.03)
    assert inputs["length.gap"][2::5] == pytest.approx(-1, abs=0.08)
    assert inputs["too_short"][2::5].min() > 10 * np.delete(inputs["too_short"], np.s_[2::5]).max()


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from([0.0, 0.1, 3.0, 40.0]), min_size=4, max_size=90), st.sampled_from([0, 0.01, 3])
)
def test_inputs_are_finite_and_free_of_the_unit_of_size(sizes, scatter):
    sizes = np.array(sizes)
    marks = np.random.default_rng(len(sizes)).normal(0, scatter, (len(sizes), len(MARKS)))
    (inputs, within), (shifted, moved) = compared(sizes, marks), compared(sizes + 2, marks)
    assert np.isfinite(list(inputs.values())).all()
    np.testing.assert_allclose(list(shifted.values()), list(inputs.values()), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(moved, within + 2)
