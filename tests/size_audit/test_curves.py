import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedwarden.strategies.detectors.size_audit.curves import Curves, Prior

PRIOR = Prior(np.array([0.5, 0.0]), np.array([0.2, 0.1]), np.array([0.05, 0.1]))


@given(st.integers(0, 1000), st.integers(4, 12))
def test_a_client_s_own_marks_do_not_move_what_is_expected_of_it(seed, count):
    rng = np.random.default_rng(seed)
    sizes, marks, fitted = rng.uniform(4, 8, count), rng.normal(size=(count, 2)), np.ones(count, bool)
    moved = marks.copy()
    moved[0] += 5
    before, after = (np.array(Curves(sizes, one, fitted, PRIOR).at(sizes)) for one in (marks, moved))
    np.testing.assert_allclose(before[:, 0], after[:, 0], atol=1e-6)


def test_equal_peers_leave_the_prior_slope_and_growing_doubt():
    sizes, fitted = np.array([5.0, 5, 5, 5, 7]), np.arange(5) < 4
    expected, deviation = Curves(sizes, np.ones((5, 2)), fitted, PRIOR).at(sizes)
    np.testing.assert_allclose(expected[4], [2, 1])
    assert (deviation[4] > 2 * deviation[0]).all()
