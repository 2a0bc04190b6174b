import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwarden.strategies.judgement.voting import Votes
from fedwarden.strategies.judgement.weighing import cut


def by_interval(suspicions, length=1):
    votes, verdicts = Votes(), ""
    for suspicion in suspicions:
        votes.add_to_interval(suspicion, length)
        verdicts += "X" if votes.excluded else "."
    return verdicts


def by_window(rounds):
    votes, verdicts = Votes(), ""
    for mark in rounds:
        votes.add_to_window(mark == "!")
        verdicts += "X" if votes.excluded else "."
    return verdicts


def test_the_papers_vote_needs_a_majority_and_a_tie_changes_nothing():
    assert by_interval([0, 2, 2, 0, 0]) == "..XX."


def test_an_interval_votes_by_its_mean():
    assert by_interval([0.5, 0.5, 2.1], length=3) == "..X"
    assert by_interval([0.5, 0.5, 1.9], length=3) == "..."


def test_the_fast_vote_ignores_an_honest_past_and_doubles_the_probation():
    assert by_window("." * 50 + "!.!.!") == "." * 54 + "X"
    assert by_window("!!!" + "." * 7) == ".." + "X" * 6 + ".."
    assert by_window("!!!......!!!" + "." * 13).endswith("..." + "X" * 12 + "..")


def test_a_relapse_restarts_the_probation():
    assert by_window("!!!.....!......") == ".." + "X" * 12 + "."


@given(length=st.floats(1e-3, 1e6), allowed=st.floats(0.01, 10))
def test_a_cut_brings_the_pull_to_what_is_allowed_and_leaves_a_short_update_alone(length, allowed):
    share, kept = cut(length, allowed)
    assert 0 < share <= 1 and 0 < kept <= 1
    assert share * kept * length == pytest.approx(min(length, allowed))
    assert kept == 1 or allowed < 1
