from contextlib import suppress

import numpy as np
import pytest
from made_updates import updates_from

from fedwarden.strategies.detectors.baselines.quality_inference import QualityInference
from fedwarden.strategies.detectors.evidence import CannotJudge


def play(state, clients, accuracy, **options):
    updates = updates_from(np.ones((len(clients), 2)), clients=clients, accuracy=accuracy, **options)
    return QualityInference().score(state, updates)[1]


def test_the_good_the_bad_and_the_ugly():
    state = {}
    with pytest.raises(CannotJudge, match="not yet"):
        play(state, [0, 1], 0.1)  # gains 0.1
    play(state, [2, 3, 5], 0.2, trusted=[True, True, False])  # gains 0.3: Good, and the round before is Bad
    play(state, [0, 4], 0.5)  # loses 0.1: Ugly
    evidence = play(state, [0, 1, 2, 3, 4, 5], 0.4)
    assert [one.score for one in evidence.values()] == [2, 1, -1, -1, 1, 0]


def test_it_names_what_it_lacks():
    with pytest.raises(CannotJudge, match="labelled data"):
        play({}, [0, 1], None)
    state = {}
    with suppress(CannotJudge):
        play(state, [0, 1, 2], 0.1)
    with pytest.raises(CannotJudge, match="all take part"):
        play(state, [0, 1, 2], 0.3)


def test_a_client_that_always_harms_the_model_crosses_the_threshold():
    rng, state, accuracy = np.random.default_rng(0), {}, 0.5
    for _ in range(120):
        clients = rng.choice(10, 5, replace=False).tolist()
        with suppress(CannotJudge):
            play(state, clients, accuracy)
        accuracy += -0.002 if 3 in clients else 0.002
    assert [client for client, one in play(state, range(10), accuracy).items() if one.suspect] == [3]
