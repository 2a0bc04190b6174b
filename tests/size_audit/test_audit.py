"""The audit on real training: a two-layer network, in NumPy for speed."""

import pickle
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_updates import updates_from

from fedwarden import Referee, WardenSettings
from fedwarden.state_file import load_state, save_state
from fedwarden.strategies.detectors import memory
from fedwarden.strategies.detectors.evidence import CannotJudge
from fedwarden.strategies.detectors.size_audit import SizeAudit
from fedwarden.strategies.detectors.size_audit.audit import THRESHOLD
from fedwarden.strategies.detectors.size_audit.comparison import compare
from fedwarden.strategies.detectors.size_audit.profiles import observe
from fedwarden.strategies.detectors.size_audit.reader import Reader, shipped, with_settings

INPUTS, HIDDEN, CLASSES, BATCH, ROUNDS = 96, 32, 10, 20, 10
SPREAD = tuple(np.random.default_rng(0).permutation(np.geomspace(100, 1000, 20).astype(int)).tolist())
MISSED = pytest.mark.xfail(reason="it scores under the bar that spares honest giants and honest noise")


def local_update(weights, x, y, batch, steps, rng):
    first, second = (layer.copy() for layer in weights)
    passes = [np.array_split(rng.permutation(len(y)), -(-len(y) // batch)) for _ in range(steps or 1)]
    for rows in [rows for one in passes for rows in one][:steps]:
        hidden = np.maximum(x[rows] @ first.T, 0)
        odds = np.exp(hidden @ second.T)
        error = (odds / odds.sum(1, keepdims=True) - np.eye(CLASSES)[y[rows]]) * 0.03 / len(rows)
        first -= (error @ second * (hidden > 0)).T @ x[rows]
        second -= error.T @ hidden
    return first - weights[0], second - weights[1]


@cache
def federation(sizes=SPREAD, method="simple", factor=1, steps=None):
    """The rounds of a run in which client 0 holds 1/factor of what it reports."""
    rng = np.random.default_rng(100)
    centres, data = rng.normal(0, 0.2, (CLASSES, INPUTS)), []
    for size in (sizes[0] // factor, *sizes[1:]):
        y = rng.integers(CLASSES, size=size)
        data.append((centres[y] + rng.normal(size=(size, INPUTS)), y))
    if method == "augment":
        x, y = data[0]
        data[0] = np.tile(x, (factor, 1)) + rng.normal(0, 0.7, (len(y) * factor, INPUTS)), np.tile(y, factor)
    batches = [BATCH // factor if method == "batch" else BATCH] + [BATCH] * (len(sizes) - 1)
    weights, rounds = (rng.normal(0, 0.1, (HIDDEN, INPUTS)), rng.normal(0, 0.1, (CLASSES, HIDDEN))), []
    for number in range(1, ROUNDS + 1):
        changes = [
            local_update(weights, *own, batch, steps, rng) for own, batch in zip(data, batches, strict=True)
        ]
        if method == "rescale":
            changes[0] = tuple(layer * factor**0.6 for layer in changes[0])
        rounds.append(as_updates(changes, number, sizes))
        weights = tuple(
            layer + np.mean([one[i] for one in changes], axis=0) for i, layer in enumerate(weights)
        )
    return rounds


def as_updates(changes, number, sizes):
    flat = updates_from(
        [np.concatenate([a.ravel() for a in one]) for one in changes], round=number, sizes=sizes
    )
    models = [dict(zip("ab", one, strict=True)) for one in changes]
    return replace(flat, base={key: 0 * array for key, array in models[0].items()}, models=models)


def only(updates, rows):
    picked = {field: getattr(updates, field)[rows] for field in ("sizes", "trusted")}
    return replace(updates, clients=list(rows), models=[updates.models[row] for row in rows], **picked)


def with_update(updates, client, change):
    changes = [tuple(model.values()) for model in updates.models]
    changes[client] = tuple(change(array) for array in changes[client])
    return as_updates(changes, updates.round, updates.sizes)


def reporting(updates, client, size):
    return replace(updates, sizes=np.where(np.equal(updates.clients, client), size, updates.sizes))


def audit_sizes(state, updates, same_training=True, **settings):
    return SizeAudit(WardenSettings(same_training=same_training, **settings)).score(state, updates)


def audit(rounds, state=None, **options):
    state, findings = {} if state is None else state, {}
    for updates in rounds:
        with suppress(CannotJudge):
            findings |= audit_sizes(state, updates, **options)[1]
    return findings


def flagged(findings):
    return {client for client, finding in findings.items() if finding.suspect}


def ever_flagged(rounds, **options):
    state = {}
    return set().union(*(flagged(audit([updates], state, **options)) for updates in rounds))


def test_honest_clients_are_cleared_with_fair_estimates():
    findings = audit(federation())
    assert not flagged(findings)
    assert [findings[client].estimate for client in range(20)] == pytest.approx(SPREAD, rel=0.3)


@pytest.mark.parametrize("method", ["simple", "batch", "augment", "rescale"])
@pytest.mark.parametrize("told", [True, False])
def test_each_method_is_flagged_and_weighted_near_its_true_size(method, told):
    findings = audit(federation((600, *SPREAD[1:]), method, 10), same_training=told)
    assert flagged(findings) == {0}
    assert 15 <= findings[0].estimate <= 120
    assert (
        f"reports 600 examples, but its updates suggest about {findings[0].estimate:.0f}"
        in findings[0].reason
    )


@pytest.mark.parametrize("method", ["simple", "batch", "augment"])
def test_a_twofold_overstater_stands_two_deviations_out(method):
    findings = audit(federation((600, *SPREAD[1:]), method, 2))
    assert findings[0].score > 2 > np.median([finding.score for finding in findings.values()])


def test_one_flat_array_is_enough():
    rounds = federation((600, *SPREAD[1:]), "batch", 10)
    assert flagged(audit(updates_from(u.sketches, round=u.round, sizes=u.sizes) for u in rounds)) == {0}


def test_among_five_a_false_giant_is_flagged_and_a_true_one_is_not():
    sizes = (2000, 200, 200, 200, 200)
    assert flagged(audit(federation(sizes, "simple", 10))) == {0}
    assert not flagged(audit(federation(sizes)))


def test_a_true_giant_is_not_flagged_where_the_model_shows_no_last_layer():
    rounds = federation((2000, 200, 200, 200, 200))
    findings = audit(updates_from(u.sketches, round=u.round, sizes=u.sizes) for u in rounds)
    assert not flagged(findings) and findings[0].score < 3


@MISSED
def test_among_five_a_false_giant_with_small_batches_is_flagged():
    findings = audit(federation((2000, 200, 200, 200, 200), "batch", 10))
    assert flagged(findings) == {0}
    assert 100 <= findings[0].estimate <= 400


@pytest.mark.parametrize("sizes", [SPREAD, SPREAD[:5], (2000, *[200] * 4), (200, 200, 2000, 2000, 2000)])
def test_fixed_steps_accuse_nobody(sizes):
    for told in ({"same_training": False}, {"fixed_steps": True}):
        assert not ever_flagged(federation(sizes, steps=10), **told)


def test_known_fixed_steps_keep_a_short_update_from_counting():
    rounds = federation((2000, 200, 200, 200, 200), steps=10)
    finding = audit(rounds, fixed_steps=True)[0]
    assert finding.threshold is None and finding.estimate is None and "fixed number" in finding.reason


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([1, 50, 100, 130, 1000, 10**6]), min_size=4, max_size=24),
    st.sampled_from([(3,), (120,), (500,), (40, 50), (3, 3, 16, 16)]),
    st.sampled_from([0, 1, 5]),
)
def test_noise_accuses_nobody(sizes, shape, bias):
    rng, state = np.random.default_rng(len(sizes)), {}
    own = bias * rng.normal(size=(len(sizes), np.prod(shape)))
    for number in range(1, 7):
        rows = own + rng.normal(size=own.shape) + rng.normal(size=np.prod(shape))
        updates = updates_from(rows, round=number, sizes=sizes, shape=shape)
        assert not flagged(audit([updates], state, same_training=False))


@pytest.mark.parametrize("clients", [5, 20])
def test_a_long_update_from_a_false_model_confirms_no_size(clients):
    def blended(updates):
        rng = np.random.default_rng(1)
        return with_update(updates, 0, lambda array: 0.5 * array + rng.normal(0, 0.01, array.shape))

    rounds = [blended(updates) for updates in federation((300, *SPREAD[1:clients]))]
    assert flagged(audit(reporting(updates, 0, 3000) for updates in rounds)) == {0}
    assert not flagged(audit(rounds))


@pytest.mark.parametrize(("along", "expected"), [(1, set()), pytest.param(0, {0}, marks=MISSED)])
def test_a_giant_of_the_right_length_must_also_agree_with_its_peers(along, expected):
    rng, sizes = np.random.default_rng(0), np.array([5000, 500, 400, 600, 500])
    own, rounds = rng.normal(size=(5, 3072)), []
    for number in (1, 2, 3):
        rows = own + rng.normal(size=own.shape) + np.outer([along, 1, 1, 1, 1], rng.normal(size=3072))
        rows *= np.repeat(np.geomspace(1, 10, 32), 96)
        rows *= (np.sqrt(sizes) / np.linalg.norm(rows, axis=1))[:, None]
        rounds.append(updates_from(rows, round=number, sizes=sizes, shape=(32, 96)))
    assert flagged(audit(rounds)) == expected


@pytest.mark.parametrize("scale", [0, 1e-25, -30, 1e30])
def test_wild_clients_bend_nobody_else_s_finding(scale):
    rounds = federation((600, *SPREAD[1:]), "simple", 10)
    for client in (1, 2, 3):
        rounds = [with_update(updates, client, lambda array: array * scale) for updates in rounds]
    findings = audit(rounds)
    assert flagged(findings) - {1, 2, 3} == {0}
    assert np.isfinite([finding.score for finding in findings.values()]).all()
    assert scale or flagged(findings) == {0, 1, 2, 3}


def test_an_untrusted_majority_is_no_yardstick():
    lying = np.arange(20) < 11
    rounds = [replace(u, sizes=u.sizes * np.where(lying, 10, 1), trusted=~lying) for u in federation()]
    assert flagged(audit(rounds)) == set(range(11))


def test_half_participation_and_a_late_joiner():
    rng, rounds = np.random.default_rng(0), federation((600, *SPREAD[1:]), "simple", 10)
    samples = [[0] * (u.round > 7) + (1 + rng.permutation(19)[:10]).tolist() for u in rounds]
    assert flagged(audit(map(only, rounds, samples))) == {0}


def test_a_new_lie_is_caught_in_its_second_round_and_a_corrected_report_is_cleared():
    rounds, state = federation(), {}
    audit(rounds[:5], state)
    assert flagged(audit([reporting(updates, 3, 10 * SPREAD[3]) for updates in rounds[5:7]], state)) == {3}
    assert not flagged(audit(rounds[7:], state))


def test_a_site_that_lacks_labels_is_not_accused_for_the_few_directions_that_it_spans():
    profiles, state, reader = None, {}, shipped()
    for updates in federation():
        with suppress(CannotJudge):
            profiles = observe(state, updates)
    inputs = with_settings(compare(profiles, reader.prior)[0], True, False)
    inputs |= {"reach.gap": np.zeros(len(SPREAD))}
    narrow = {"rank.gap": np.full(len(SPREAD), -0.4), "rank.deviations": np.full(len(SPREAD), -5)}
    lacking = {"reach.gap": np.full(len(SPREAD), -0.5)}
    assert np.median(reader.log_odds(inputs | narrow) - reader.log_odds(inputs | narrow | lacking)) > 0.5


class Scripted(Reader):
    """Gives client 0 these scores, one a round."""

    def __init__(self, scores):
        vars(self).update(vars(shipped()))
        self.scores, self.last = iter(scores), 0

    def log_odds(self, inputs):
        wanted = next(self.scores) / THRESHOLD * (self.bar - self.usual)
        step, self.last = self.last + (wanted - self.last) * inputs["rounds"][0], wanted
        return self.usual + step * (np.arange(len(inputs["rounds"])) == 0)


@pytest.mark.parametrize(
    ("scores", "flags"),
    [((4, 4.9, 4.6, 4.9, 3.5, 4.6), ".XXX.."), ((4, 8, 3.5, 2.5, 2.3, 4.6), ".XXX..")],
    ids=["grazed", "far over"],
)
def test_a_flag_holds_as_firmly_as_it_was_raised(scores, flags):
    detector, state, shown = SizeAudit(WardenSettings(same_training=True), Scripted(scores)), {}, ""
    for updates in federation((600, *SPREAD[1:]), "simple", 10)[: len(scores) + 2]:
        with suppress(CannotJudge):
            shown += "X" if detector.score(state, updates)[1][0].suspect else "."
    assert shown == flags


def test_it_says_what_it_lacks():
    first, second, third = federation()[:3]
    state = {}
    for updates in (first, second):
        with pytest.raises(CannotJudge, match="needs three updates"):
            audit_sizes(state, only(updates, [0, 1, 2]))
    with pytest.raises(CannotJudge, match="needs 4 trusted clients"):
        audit_sizes(state, only(third, [0, 1, 2]))
    with pytest.raises(CannotJudge, match="a layer of 64 weights that clients change"):
        audit_sizes({}, updates_from(np.zeros((5, 100))))


def test_frozen_layers_are_passed_over():
    frozen = {str(index): np.ones((64, 128)) for index in range(6)}
    rounds = federation((600, *SPREAD[1:]), "batch", 10)
    rounds = [replace(u, base=frozen | u.base, models=[frozen | model for model in u.models]) for u in rounds]
    assert flagged(audit(rounds)) == {0}


def test_a_saved_state_goes_on_alike(tmp_path):
    rounds, state = federation((600, *SPREAD[1:]), "augment", 10), {}
    audit(rounds[:5], state)
    save_state(tmp_path / "state", state)
    assert audit(rounds[5:], load_state(tmp_path / "state")) == audit(rounds)


@pytest.mark.parametrize("rate", [0.1, 0.25, 4])
def test_another_rate_is_no_lie_and_a_short_update_is_said_to_be_unclear(rate):
    rounds = [with_update(u, 0, lambda array: rate * array) for u in federation((600, *SPREAD[1:]))]
    assert not ever_flagged(rounds, same_training=False)
    finding = audit(rounds, same_training=False)[0]
    assert rate > 1 or (finding.threshold is None and "own settings" in finding.reason)


def test_peers_that_train_unalike_are_no_yardstick():
    rounds = federation((600, *SPREAD[1:]), "simple", 10)
    for client, rate in enumerate(np.tile([0.4, 1, 2.5], 6), 1):
        rounds = [with_update(u, client, lambda array, rate=rate: rate * array) for u in rounds]
    findings = audit(rounds, same_training=False).values()
    assert all(finding.threshold is None and "train alike" in finding.reason for finding in findings)


def test_sizes_may_be_in_any_unit():
    rounds = federation((600, *SPREAD[1:]), "batch", 10)
    counted, timed = audit(rounds), audit(replace(u, sizes=u.sizes / 1000) for u in rounds)
    assert flagged(timed) == {0} and "reports 0.6 examples" in timed[0].reason
    assert timed[0].estimate == pytest.approx(counted[0].estimate / 1000, rel=0.02)


def test_a_vast_lie_is_estimated_as_well_as_a_tenfold_one():
    findings = audit(reporting(updates, 3, 10**6 * SPREAD[3]) for updates in federation())
    assert flagged(findings) == {3} and findings[3].estimate < 2 * SPREAD[3]


def test_it_starts_again_when_the_model_changes():
    rounds, state = federation((600, *SPREAD[1:]), "simple", 10), {}
    audit(rounds[:4], state)
    flat = [updates_from(u.sketches, round=u.round, sizes=u.sizes) for u in rounds[4:]]
    assert not audit(flat[:2], state)
    assert flagged(audit(flat[2:], state)) == {0}


def test_passing_clients_neither_grow_the_state_nor_lift_a_flag(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_CLIENTS", 60)
    rounds, state, lengths = federation((600, *SPREAD[1:]), "simple", 10), {}, []
    audit(rounds, state)
    for crowd in range(1, 9):
        audit((replace(u, clients=range(20 * crowd, 20 * crowd + 20)) for u in federation()[:3]), state)
        lengths.append(len(pickle.dumps(state)))
    assert lengths[-1] < lengths[3] + 500
    assert flagged(audit(rounds[:3], state)) == {0}


def refereed(rounds):
    referee = Referee(WardenSettings(same_training=True), seed=0)
    for updates in rounds:
        replies = {client: (updates.models[client], int(updates.sizes[client])) for client in updates.clients}
        ruling = referee.judge(updates.round, updates.base, replies)
    return referee.verdicts()[0], ruling.record.clients[0]


@pytest.mark.parametrize("method", [pytest.param("batch", marks=MISSED), "augment"])
def test_an_overstater_that_takes_the_steps_is_shortened_and_not_excluded(method):
    verdict, entry = refereed(federation((3000, *SPREAD[1:10]), method, 10))
    assert verdict.overstated and not verdict.excluded
    assert entry.status == "used" and entry.clipped_to < 0.8


def test_a_false_size_does_not_excuse_a_long_update_that_leaves_the_course():
    rounds = federation((3000, *SPREAD[1:10]), "simple", 10)
    verdict, entry = refereed(
        with_update(updates, 0, lambda array: 3 * (array + array[::-1])) for updates in rounds
    )
    assert verdict.overstated and (verdict.excluded or entry.clipped_to < 1)


@pytest.mark.parametrize(
    "sizes", [(2000, 200, 200, 200, 200), pytest.param((900, *SPREAD[1:]), marks=MISSED)]
)
def test_noise_of_the_right_length_confirms_no_size(sizes):
    rng = np.random.default_rng(0)
    rounds = [with_update(u, 0, lambda a: rng.normal(0, a.std(), a.shape)) for u in federation(sizes)]
    assert flagged(audit(rounds)) == {0}
