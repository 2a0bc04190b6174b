import numpy as np
import pytest
from made_updates import updates_from

from fedwarden.strategies.detectors.baselines.common import narrowed
from fedwarden.strategies.detectors.baselines.foolsgold import FoolsGold, pardoned_similarity
from fedwarden.strategies.detectors.evidence import CannotJudge

# Cosines: first and second 0.96, first and third 0.6, second and third 0.8, the fourth with any 0.
ROWS = [[3, 4, 0], [4, 3, 0], [5, 0, 0], [0, 0, 1]]


def test_a_client_is_pardoned_for_resembling_a_sybil():
    assert pardoned_similarity(np.array(ROWS)) == pytest.approx([0.96, 0.96, 0.8 * 0.8 / 0.96, 0], abs=1e-4)


def test_scores_are_relative_to_the_most_distinct_client():
    _, evidence = FoolsGold().score({}, updates_from(ROWS[:3]))
    assert [one.score for one in evidence.values()] == pytest.approx([0.88, 0.88, 0], abs=1e-4)
    assert [one.suspect for one in evidence.values()] == [True, True, False]


def test_the_threshold_is_where_the_published_weight_reaches_zero():
    a = 1 - FoolsGold().score({}, updates_from(ROWS))[1][0].threshold
    assert np.log(a / (1 - a)) + 0.5 == pytest.approx(0)


def test_histories_are_summed_by_client_across_absences():
    state, _ = FoolsGold().score({}, updates_from(np.eye(3), clients=[5, 6, 7]))
    with pytest.raises(CannotJudge, match="needs 3 clients"):
        FoolsGold().score(state, updates_from([[1, 0, 0]], clients=[6]))
    _, evidence = FoolsGold().score(state, updates_from([[0, 0, 0], [0, 0, 0], [0, 1, 0]], clients=[7, 6, 5]))
    assert {client for client, one in evidence.items() if one.score > 0.99} == {5, 6}


def test_identical_histories_cannot_be_ranked_and_empty_ones_resemble_nobody():
    with pytest.raises(CannotJudge, match="twin"):
        FoolsGold().score({}, updates_from(np.ones((4, 3))))
    assert not any(one.score for one in FoolsGold().score({}, updates_from(np.zeros((4, 3))))[1].values())


def test_folding_keeps_cosines_even_when_all_entries_share_a_sign():
    rows = np.random.default_rng(0).random((4, 15_000))
    folded = narrowed(updates_from(rows), 4096)
    assert folded.shape == (4, 4096)
    assert pardoned_similarity(folded) == pytest.approx(pardoned_similarity(rows), abs=0.03)
