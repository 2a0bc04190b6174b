import json

import numpy as np
import pytest
from toy_federation import Bowl, Run, Softmax

from fedwarden import Evidence, FedwardenError, Referee, WardenSettings
from fedwarden.state_file import load_state, save_state
from fedwarden.strategies.judgement.odds import FITTED, Odds

TENFOLD = [100, 180, 320, 560, 1000]
EQUAL = [100] * 5


def half(round, client):
    return np.random.default_rng([round, client]).random() < 0.5


def update(change, client=4, during=lambda round: True):
    """An attack that replaces the honest update u with change(u, the others' updates)."""

    def attack(round, sent, honest):
        if not during(round):
            return honest[client]
        others = np.stack([model["w"] - sent["w"] for peer, model in honest.items() if peer < 3])
        return {"w": (sent["w"] + change(honest[client]["w"] - sent["w"], others)).astype(np.float32)}

    return {client: attack}


def blended(client=4, ramp=20):
    def attack(round, sent, honest):
        g = max(0, 1 - round / ramp)
        return {"w": (g * honest[client]["w"] + (1 - g) * 0.05).astype(np.float32)}

    return {client: attack}


HONEST = {
    "three": lambda seed: Run(Bowl([100] * 3, seed)),
    "no noise": lambda seed: Run(Bowl(EQUAL, seed, noise=0)),
    "identical": lambda seed: Run(Bowl(EQUAL, seed, noise=0, apart=0)),
    "twelve weights": lambda seed: Run(Bowl([100] * 7, seed, (4, 3))),
    "convolution": lambda seed: Run(Bowl([100] * 10, seed, (8, 3, 3, 3))),
    "half take part": lambda seed: Run(Bowl([100] * 12, seed), present=half),
    "late joiner": lambda seed: Run(Bowl([100] * 6, seed, apart=0), present=lambda r, c: c < 5 or r > 10),
    "label skew": lambda seed: Run(Softmax([300] * 10, seed, skew=0.5)),
    "tenfold": lambda seed: Run(Softmax(TENFOLD, seed)),
    "one giant": lambda seed: Run(Softmax([100] * 4 + [1000], seed, rate=0.01, skew=100)),
    "one dwarf": lambda seed: Run(Softmax([600] * 4 + [60], seed)),
}


@pytest.mark.parametrize("seed", [100, 101])
@pytest.mark.parametrize("federation", HONEST)
def test_no_honest_client_is_excluded(federation, seed):
    run = HONEST[federation](seed).play(20)
    assert not [event for record in run.records for event in record.events if event.kind == "excluded"]


def noisy(u, others):
    return u + np.random.default_rng(u.view(np.uint32)).choice([-0.07, 0.07], 300)


def assert_harmless(run):
    without_attacker = Run(Bowl(EQUAL[:4], 100)).play(30)
    assert run.problem.error(run.model) < 1.2 * run.problem.error(without_attacker.model)
    assert run.excluded <= {4}


@pytest.mark.parametrize("attack", [update(lambda u, others: -u), blended()], ids=["flipped", "blended"])
def test_what_no_training_gives_is_excluded_and_the_model_is_right(attack):
    assert_harmless(run := Run(Bowl(EQUAL, 100), attack).play(30))
    verdict = run.referee.verdicts()[4]
    assert verdict.excluded and verdict.weight == 0
    assert "threshold" in " ".join(verdict.reasons)


@pytest.mark.parametrize(
    "attack",
    [
        pytest.param(update(noisy), id="noise"),
        pytest.param(update(lambda u, others: u + 0.04), id="bias"),
        pytest.param(update(lambda u, o: o.mean(0) + o.std(0), during=lambda round: round > 15), id="alie"),
        pytest.param(
            update(lambda u, others: u + 2 * (np.arange(300) == 7)),
            id="one weight",
            marks=pytest.mark.xfail(strict=True, reason="it looks like the only holder of a class"),
        ),
    ],
)
def test_what_an_odd_client_might_send_is_at_least_bounded_and_the_model_is_right(attack):
    assert_harmless(run := Run(Bowl(EQUAL, 100), attack).play(30))
    verdict = run.referee.verdicts()[4]
    assert verdict.unusual or verdict.excluded


@pytest.mark.parametrize(("clients", "attackers"), [(3, 1), (5, 2), (10, 4)])
def test_colluders_short_of_half_are_all_excluded(clients, attackers):
    guilty = set(range(clients - attackers, clients))
    attacks = {client: blended(client)[client] for client in guilty}
    assert Run(Bowl([100] * clients, 100), attacks).play(20).excluded == guilty


def test_a_sleeper_gets_next_to_nothing_into_the_model():
    run = Run(Bowl(EQUAL, 100), update(lambda u, others: u + 1, during=lambda round: round > 30)).play(35)
    assert run.rounds_of("excluded", 4) == [33]
    assert sum(entry.weight * entry.clipped_to for entry in run.entries(4)[30:]) < 0.001
    assert "times its peers'" in run.entries(4)[30].reason


def test_a_gross_update_is_held_back_at_once():
    run = Run(Bowl(EQUAL, 100), update(lambda u, others: u + 10, during=lambda round: round > 6)).play(9)
    assert [entry.status for entry in run.entries(4)[5:]] == ["used", "held", "held", "excluded"]


def test_only_a_calm_past_waives_a_cut_and_only_a_mild_one():
    fitted = json.loads(FITTED.read_bytes())
    odds, values = Odds(fitted), iter([0.3, -9, -9, -9, 0.3, 0.3, -9, -9, -9, 1.1])
    odds.of = lambda clients, inputs: np.array([-9] * 4 + [odds.bars.bound + next(values)])
    run = Run(Bowl(EQUAL, 100))
    run.referee = Referee(seed=0, odds=odds)
    cut = [number for number, entry in enumerate(run.play(10).entries(4), 1) if entry.reason]
    assert cut == [1, 6, 10]


def test_switching_on_and_off_does_not_help():
    run = Run(Bowl(EQUAL, 100), update(lambda u, others: u + 1, during=lambda round: round % 6 < 3)).play(30)
    assert run.excluded == {4}
    assert not run.rounds_of("readmitted", 4)


def test_a_client_that_stops_attacking_is_readmitted():
    run = Run(Bowl(EQUAL, 100), update(lambda u, others: u + 1, during=lambda round: round < 7)).play(24)
    assert run.rounds_of("excluded", 4) == [3]
    assert len(run.rounds_of("readmitted", 4)) == 1
    assert run.referee.verdicts()[4].weight == pytest.approx(0.2)


@pytest.mark.parametrize("claim", [1000, 10**18])
def test_a_false_size_buys_no_allowance(claim):
    run = Run(Softmax(EQUAL, 100, skew=100), blended(ramp=10), claims={4: claim}).play(25)
    assert run.excluded == {4}
    assert max(entry.weight for entry in run.entries(4)) <= 0.5


def test_an_absurd_size_cannot_excuse_a_far_update():
    replies = {client: ({"w": np.full(2, 1 + client / 100)}, 10) for client in range(6)}
    ruling = Referee().judge(1, {"w": np.zeros(2)}, replies | {6: ({"w": np.full(2, 9.0)}, 10**9)})
    assert sum(weight * ruling.models[c]["w"][0] for c, weight in ruling.weights.items()) < 1.03


def test_an_overlong_update_is_shortened_and_its_client_is_unusual_but_not_accused():
    run = Run(Softmax([300] * 6, 100, skew=100), update(lambda u, others: 4 * u, client=5)).play(5)
    ruling = run.referee.judge(
        6,
        run.model,
        replies := {c: ({"w": run.model["w"] + (4 if c == 5 else 1) * 0.01}, 300) for c in range(5, -1, -1)},
    )
    assert all(ruling.models[client]["w"] is replies[client][0]["w"] for client in range(5))
    share, verdict = ruling.record.clients[5].clipped_to, run.referee.verdict(5)
    assert 0 < share == ruling.shares[5] < 1
    np.testing.assert_allclose(ruling.models[5]["w"] - run.model["w"], share * 0.04, atol=1e-6)
    assert "of its update" in ruling.record.clients[5].reason and run.rounds_of("unusual", 5) == [3]
    assert verdict.unusual and not verdict.excluded and "accused of nothing" in " ".join(verdict.reasons)


def test_with_two_clients_it_says_that_it_cannot_judge():
    run = Run(Bowl([100, 100], 0), update(lambda u, others: u + 9, client=1)).play(6)
    assert not run.excluded
    assert any("cannot judge" in note for note in run.records[-1].notes)
    assert all(not v.judged and "cannot judge" in v.reasons[0] for v in run.referee.verdicts())


def test_a_restored_referee_goes_on_as_the_first_would(tmp_path):
    whole = Run(Bowl(EQUAL, 100, (20, 5, 100)), blended()).play(12)
    broken = Run(Bowl(EQUAL, 100, (20, 5, 100)), blended())
    for _ in range(4):
        save_state(tmp_path / "state", broken.play(3).referee.state_dict())
        broken.referee = Referee()
        broken.referee.load_state_dict(load_state(tmp_path / "state"))
    assert broken.records == whole.records
    assert broken.referee.verdicts() == whole.referee.verdicts()


def test_exclusion_by_hand_lasts_until_readmission_and_is_recorded():
    run = Run(Bowl(EQUAL, 100)).play(2)
    run.referee.exclude(1, "contract ended")
    assert run.play(10).referee.verdicts()[1].reasons == ["Excluded by hand: contract ended"]
    run.referee.readmit(1, "renewed")
    assert not run.play(1).excluded
    assert (run.rounds_of("excluded", 1), run.rounds_of("readmitted", 1)) == ([3], [13])


def test_the_literal_detector_on_a_worked_case():
    referee = Referee(WardenSettings(literal_delta=1, interval=1, baselines={}, size_audit=False))
    sent = {"w": np.zeros(2)}
    for round, replies in enumerate(
        [[[0, 0], [0, 0], [0, 0], [50, 50]], [[1, 0], [2, 0], [3, 0], [50, 55]]], 1
    ):
        ruling = referee.judge(
            round, sent, {c: ({"w": np.array(w, float)}, 1) for c, w in enumerate(replies)}
        )
    scores = [entry.scores["median-du"] for entry in ruling.record.clients]
    assert [(score.value, score.threshold) for score in scores] == [(1, 2), (1, 2), (2, 2), (5, 2)]
    assert list(ruling.weights) == [0, 1, 2]


def test_an_enforcing_baseline_holds_twins_back_and_an_observer_does_not():
    twin = {4: lambda round, sent, honest: honest[5]}
    statuses = {}
    for mode in ("observe", "enforce"):
        run = Run(Bowl([100] * 6, 100, rate=0), twin, baselines={"foolsgold": mode}).play(1)
        statuses[mode] = [entry.status for entry in run.records[0].clients]
    assert statuses == {"observe": ["used"] * 6, "enforce": ["used"] * 4 + ["held"] * 2}


def test_quality_inference_without_server_data_is_never_silently_skipped():
    with pytest.raises(FedwardenError, match="data on the server"):
        Referee(WardenSettings(baselines={"quality-inference": "enforce"}))
    run = Run(Bowl(EQUAL, 0), baselines={"quality-inference": "observe"}).play(1)
    assert any("Quality Inference" in note for note in run.records[0].notes)


def test_no_detector_can_put_out_half_of_the_clients():
    class Paranoid:
        name = "paranoid"

        def score(self, state, updates):
            return state, {client: Evidence(2.0 + client, 1.0, "Just so.") for client in updates.clients}

    run = Run(Bowl(EQUAL, 100))
    run.referee = Referee(detectors=[Paranoid()])
    assert run.play(9).excluded == {3, 4}
    assert all(sum(entry.status == "used" for entry in record.clients) == 3 for record in run.records)


def test_an_overstater_is_paid_for_its_true_size_even_if_it_owns_up_at_the_end():
    run = Run(Softmax(TENFOLD * 2, 100), claims={2: 3200}).play(12)
    assert run.referee.verdicts()[2].overstated
    run.claims.clear()
    verdict = run.play(1).referee.verdicts()[2]
    assert verdict.audited_share < 2 * 320 / sum(TENFOLD * 2) < verdict.reported_share


@pytest.mark.parametrize(("clients", "attackers"), [(5, 2), (10, 4)])
def test_colluders_who_send_one_crafted_update_cannot_widen_the_thresholds(clients, attackers):
    def alie(round, sent, honest):
        others = np.stack([honest[client]["w"] for client in range(clients - attackers)])
        return {"w": others.mean(0) + others.std(0)}

    guilty = set(range(clients - attackers, clients))
    assert Run(Bowl([100] * clients, 100, (3000,)), dict.fromkeys(guilty, alie)).play(12).excluded == guilty


def shifted():
    return update(lambda u, others: u + 1)


def test_readmission_by_hand_holds_and_the_bound_stays():
    run = Run(Bowl(EQUAL, 100), shifted()).play(5)
    assert run.excluded == {4}
    run.referee.readmit(4, "known to us")
    entries = run.play(25).entries(4)[5:]
    assert {entry.status for entry in entries} == {"used"}
    assert all(entry.clipped_to < 0.5 for entry in entries)


def test_undoing_an_exclusion_by_hand_gives_no_immunity():
    run = Run(Bowl(EQUAL, 100), update(lambda u, others: u + 1, during=lambda round: round > 4)).play(2)
    run.referee.exclude(4, "contract ended")
    run.referee.readmit(4, "renewed")
    assert run.play(8).excluded == {4}


@pytest.mark.parametrize("known_as", [4, "St Mary"])
def test_a_client_that_is_never_to_be_excluded_is_only_bounded(known_as):
    run = Run(Bowl(EQUAL, 100), shifted(), never_exclude=[known_as])
    run.referee.name(4, "St Mary")
    assert not run.play(10).excluded and run.referee.verdict(4).unusual


def test_observing_gives_the_verdicts_and_leaves_the_model_alone():
    run = Run(Bowl(EQUAL, 100), shifted(), mode="observe").play(4)
    assert run.excluded == {4}
    assert [entry.weight for entry in run.records[-1].clients] == [0.2] * 5


def test_where_most_change_nothing_a_tiny_change_is_no_offence():
    rng, referee = np.random.default_rng(0), Referee(seed=0)
    sent = {"w": rng.normal(size=(10, 30))}
    for round in range(1, 11):
        replies = {c: ({"w": sent["w"] + (c > 4) * 1e-5 * rng.normal(size=(10, 30))}, 10) for c in range(8)}
        assert len(referee.judge(round, sent, replies).models) == 8


def test_the_model_may_change_its_arrays_and_the_verdicts_stay():
    run = Run(Bowl(EQUAL, 100), shifted()).play(4)
    run.problem = Bowl(EQUAL, 100, (7, 9))
    run.model = run.problem.first
    assert run.play(2).excluded == {4}
