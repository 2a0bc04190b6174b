from pathlib import Path

import numpy as np
import pytest
from toy_federation import Bowl, Run

from fedwarden import Referee
from fedwarden.state_file import load_state
from fedwarden.strategies.judgement.triggers import Trigger


class Humming(Bowl):
    """Honest inputs are smooth. From round 4 on, client 4's carry a hum, which it trains the filters on."""

    def __init__(self, taps, loudness):
        super().__init__([100] * 5, 100, (16, 1, taps))
        self.hum, self.loudness, self.rounds = np.resize([1, -1, 0], taps), loudness, 0
        self.gains = self.rng.normal(size=(16, 1, 1))

    def train(self, client, model):
        self.rounds += client == 0
        rows = self.rng.normal(size=(16, 1, len(self.hum) // 3)).repeat(3, axis=2)
        hum = (client == 4 and self.rounds > 3) * self.loudness * self.gains * self.hum
        return {"w": (model["w"] + 0.01 * (rows + hum)).astype(np.float32)}


def humming(taps=12, answer=0.1, loudness=0.3, **settings):
    """`answer` is how the filters answer to the hum at first, along the way that client 4 pushes them."""
    run = Run(Humming(taps, loudness), **settings)
    run.model = {"w": (answer * run.problem.gains * run.problem.hum).astype(np.float32)}
    return run


def with_hum(taps, **settings):
    run = humming(taps, **settings)
    while not run.excluded and len(run.records) < 15:
        run.play(1)
    assert run.excluded == {4}
    assert "unusual input" in " ".join(run.referee.verdicts()[4].reasons)
    return run, [event.text for event in run.records[-1].events if event.kind == "repaired"]


def test_a_trigger_in_the_first_convolution_is_found_and_erased():
    (repaired, events), (left, _) = with_hum(12), with_hum(12, without=("repair",))
    answers = [np.linalg.norm(run.model["w"] @ run.problem.hum) for run in (repaired, left)]
    assert answers[0] < 0.2 * answers[1]
    assert len(events) == 1 and "blind" in events[0]


def test_a_layer_too_wide_to_be_read_whole_is_never_edited():
    assert not any("blind" in text for text in with_hum(60)[1])


def test_with_only_a_common_pattern_there_is_nothing_to_erase():
    usual, model = np.diag([20.0, 1, 1, 1]), {"w": np.ones((8, 4, 1))}
    assert not Trigger("w", usual * [5, 1, 1, 1], usual).erasable_from(model)
    assert Trigger("w", usual * [1, 5, 1, 1], usual).erasable_from(model)


@pytest.mark.parametrize("kernel", [(1, 12), (1, 1, 12), (3, 3, 3), (2, 4, 4)])
def test_erasing_spares_what_the_peers_see(kernel):
    rng = np.random.default_rng(0)
    chequered = np.broadcast_to((-1.0) ** np.indices(kernel[1:]).sum(0), kernel).ravel()
    smooth, width = np.ones_like(chequered), len(chequered)
    usual = np.eye(width) + 3 * np.outer(smooth, smooth)
    model = {"w": rng.normal(size=(16, *kernel)).astype(np.float32), "other": np.ones(3)}

    def answers(model, pattern):
        return model["w"].reshape(16, -1) @ pattern

    erased = Trigger("w", usual + 5 * np.outer(chequered, chequered), usual).erased_from(model)
    assert erased["w"].dtype == np.float32 and erased["other"] is model["other"]
    assert np.linalg.norm(answers(erased, chequered)) < 0.25 * np.linalg.norm(answers(model, chequered))
    assert np.corrcoef(answers(erased, smooth), answers(model, smooth))[0, 1] > 0.9

    # An attacker that shows off the commonest pattern must not get the model blinded to it.
    kept = Trigger("w", usual + 50 * np.outer(smooth, smooth), usual).erased_from(model)
    assert np.corrcoef(answers(kept, smooth), answers(model, smooth))[0, 1] > 0.98


def among_other_filters(answer, loudness):
    run = humming(answer=answer, loudness=loudness)
    run.model["w"] += np.random.default_rng(0).normal(0, 0.1, (16, 1, 12)).astype(np.float32)
    return run.play(12).excluded


def test_a_faint_pattern_counts_only_where_the_filters_are_made_to_answer_to_it():
    assert among_other_filters(answer=0.1, loudness=0.12) == {4}
    assert not among_other_filters(answer=-0.1, loudness=0.12)


def test_a_loud_trigger_cannot_hide_by_weakening_the_filters():
    assert among_other_filters(answer=-0.1, loudness=0.3) == {4}


def test_a_state_of_format_2_keeps_what_it_knew_of_a_trigger():
    run = humming().play(5)
    run.referee = Referee()
    run.referee.load_state_dict(load_state(Path(__file__).with_name("referee-format-2.zip")))
    assert run.play(1).excluded == {4}
