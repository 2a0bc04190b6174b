"""What a size buys: weight, and room for a longer update."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwarden.strategies.judgement.sizes import allowances, cap_sizes


@pytest.mark.parametrize(
    ("sizes", "largest", "capped"),
    [
        ([1000, 40, 30, 20, 10], 1, [100, 40, 30, 20, 10]),
        ([1000, 40, 30, 20, 10], 2, [30, 30, 30, 20, 10]),
        ([7, 7, 7], None, [7, 7, 7]),
        ([5, 90], None, [5, 5]),
        ([9], None, [9]),
        ([0.9, 0.25, 0.125], None, [0.375, 0.25, 0.125]),
    ],
)
def test_worked_caps(sizes, largest, capped):
    assert cap_sizes(sizes, largest) == capped


@given(st.lists(st.integers(1, 2**63 - 1) | st.integers(1, 100), min_size=2, max_size=40))
def test_the_cap_is_the_highest_under_which_the_largest_fifth_holds_half(sizes):
    def holds(cap):
        ordered = sorted((min(size, cap) for size in sizes), reverse=True)
        return 2 * sum(ordered[: max(1, len(sizes) // 5)]) <= sum(ordered)

    cap = max(cap_sizes(sizes))
    assert cap_sizes(sizes) == [min(size, cap) for size in sizes]
    assert holds(cap)
    assert cap == max(sizes) or not holds(cap + 1)


def allowed(sizes, lengths, grown=True):
    """The length that each client is allowed, as a multiple of the usual."""
    found = allowances(sizes, np.log(lengths), np.ones(len(sizes), bool), grown)
    return found.growth * np.sqrt(found.sizes.clip(1))


def test_a_giant_is_allowed_the_growth_that_its_peers_show():
    sizes = [10, 30, 100, 300, 1000]
    assert allowed(sizes, sizes)[-1] == pytest.approx(7.2, abs=0.1)
    assert allowed(sizes, [1, 1, 1, 1, 10])[-1] == pytest.approx(4.4**0.5)
    assert allowed(sizes, sizes, grown=False).tolist() == [1] * 5


@given(st.integers(5, 30), st.floats(1, 1e12), st.floats(1e-3, 1e6))
def test_liars_among_equal_peers_cannot_show_each_other_growth(count, claim, length):
    liars = count // 5
    sizes, lengths = [100] * (count - liars) + [100 * claim] * liars, [1] * (count - liars) + [length] * liars
    assert allowed(sizes, lengths).max() <= (count / liars - 1) ** 0.5 + 1e-9


@given(st.lists(st.tuples(st.integers(1, 2**63 - 1), st.floats(1e-3, 1e9)), min_size=3, max_size=20))
def test_nobody_is_allowed_less_than_the_usual_or_grows_faster_than_its_size(clients):
    sizes, lengths = zip(*clients, strict=True)
    found = allowances(sizes, np.log(lengths), np.ones(len(sizes), bool), True)
    assert np.isfinite(found).all() and found.growth.min() >= 1 and found.advantages.min() >= 1
    assert (
        found.growth <= np.maximum(1, np.array(sizes, float) / sorted(sizes)[(len(sizes) - 1) // 2]) * 1.001
    ).all()
