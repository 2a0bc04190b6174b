from pathlib import Path

import numpy as np
import pytest
from toy_federation import Bowl, Run, Softmax

from fedwarden import Evidence, FedwardenError, Referee, WardenSettings
from fedwarden.state_file import load_state, save_state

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


@pytest.mark.parametrize(
    ("attack", "test"),
    [
        (update(lambda u, others: u + 2 * (np.arange(300) == 7)), "median-du"),
        (
            update(lambda u, others: u + np.random.default_rng(u.view(np.uint32)).choice([-0.07, 0.07], 300)),
            "distance",
        ),
        (update(lambda u, others: u + 0.04), "persistent"),
        (update(lambda u, others: -u), "opposition"),
        (update(lambda u, others: others.mean(0) + others.std(0), during=lambda round: round > 15), "echo"),
        (blended(), "opposition"),
    ],
)
def test_each_test_excludes_its_attacker_and_the_model_is_right(attack, test):
    run = Run(Bowl(EQUAL, 100), attack).play(30)
    assert run.excluded == {4}
    assert any(e.scores[test].value > e.scores[test].threshold for e in run.entries(4) if test in e.scores)
    without_attacker = Run(Bowl(EQUAL[:4], 100)).play(30)
    assert run.problem.error(run.model) < 1.2 * run.problem.error(without_attacker.model)
    verdict = run.referee.verdicts()[4]
    assert verdict.weight == 0
    assert "threshold" in " ".join(verdict.reasons)


@pytest.mark.parametrize(("clients", "attackers"), [(3, 1), (5, 2), (10, 4)])
def test_colluders_short_of_half_are_all_excluded(clients, attackers):
    guilty = set(range(clients - attackers, clients))
    attacks = {client: blended(client)[client] for client in guilty}
    assert Run(Bowl([100] * clients, 100), attacks).play(20).excluded == guilty


def test_a_sleeper_gets_nothing_into_the_model():
    run = Run(Bowl(EQUAL, 100), update(lambda u, others: u + 1, during=lambda round: round > 30)).play(35)
    assert [entry.status for entry in run.entries(4)[29:]] == ["used", "held", "held", *["excluded"] * 3]
    assert "times its peers'" in run.entries(4)[30].reason


def test_switching_on_and_off_does_not_help():
    run = Run(Bowl(EQUAL, 100), update(lambda u, others: u + 1, during=lambda round: round % 6 < 3)).play(30)
    assert run.excluded == {4}
    assert not run.rounds_of("readmitted", 4)


def test_a_client_that_stops_attacking_is_readmitted():
    run = Run(Bowl(EQUAL, 100), update(lambda u, others: u + 1, during=lambda round: round < 7)).play(20)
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
    assert list(ruling.weights) == list(range(6))


def test_an_overlong_update_that_passes_the_tests_is_shortened():
    rng, sent = np.random.default_rng(0), {"w": np.zeros(2000)}
    replies = {c: ({"w": (1.6 if c == 4 else 1) * rng.normal(size=2000)}, 10) for c in range(5)}
    ruling = Referee().judge(1, sent, replies)
    assert all(ruling.models[client]["w"] is replies[client][0]["w"] for client in range(4))
    share = ruling.record.clients[4].clipped_to
    assert 0.8 < share < 1
    np.testing.assert_allclose(ruling.models[4]["w"], share * replies[4][0]["w"])


def test_with_two_clients_it_says_that_it_cannot_judge():
    run = Run(Bowl([100, 100], 0), update(lambda u, others: u + 9, client=1)).play(6)
    assert not run.excluded
    assert any("cannot judge" in note for note in run.records[-1].notes)
    assert all(not v.judged and "cannot judge" in v.reasons[0] for v in run.referee.verdicts())


class Unwatched(Bowl):
    """Honest training never touches the second half of the weights, so what is planted there stays."""

    def train(self, client, model):
        reply = super().train(client, model)
        reply["w"][150:] = model["w"][150:]
        return reply


def creeping(start, client=4):
    def attack(round, sent, honest):
        reply = honest[client]["w"].copy()
        reply[150:] += 0 if round < start else 0.021 if round < start + 4 else 1
        return {"w": reply}

    return {client: attack}


def test_repair_takes_out_what_got_through():
    planted = {}
    for without in ((), ("repair",)):
        run = Run(Unwatched(EQUAL, 100, apart=0.02), creeping(25), without=without).play(40)
        assert run.excluded == {4}
        assert bool(run.rounds_of("repaired")) == (not without)
        planted[without] = run.model["w"][150:].mean()
    assert planted[()] < 0.6 * planted[("repair",)]


def test_attackers_in_turn_cannot_stall_training_or_fill_the_store():
    attacks = {client: creeping(25 + 8 * turn, client)[client] for turn, client in enumerate(range(7, 13))}
    run = Run(Unwatched([100] * 13, 100, apart=0.02), attacks).play(80)
    state = run.referee.state_dict()["repair"]
    assert run.excluded == set(attacks)
    assert 0 < state["undone"] <= budget(80)
    assert len(state["kept"]) <= CHECKPOINTS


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


def test_overruling_the_tests_buys_five_clipped_rounds():
    run = Run(Bowl(EQUAL, 100), update(lambda u, others: u + 1)).play(5)
    run.referee.readmit(4, "known to us")
    entries = run.play(8).entries(4)[5:]
    assert [entry.status for entry in entries] == ["used"] * 5 + ["held", "held", "excluded"]
    assert all(entry.clipped_to < 0.5 for entry in entries[:5])


def contrary(rounds, sizes=(100, 100, 100, 100, 200), until=99, **settings):
    """Client 4 wants the opposite of the rest from the first layer, in updates of ordinary length."""
    rng, referee = np.random.default_rng(0), Referee(WardenSettings(size_audit=False, **settings), seed=0)
    sent = {"first": np.zeros((30, 20)), "last": np.zeros((30, 200))}
    for round in range(1, rounds + 1):
        wanted = np.array([1, 1, 1, 1, -1 if round <= until else 1])[:, None, None]
        first = 0.5 * wanted * rng.normal(size=(30, 20)) + rng.normal(size=(5, 30, 20))
        last = rng.normal(size=(30, 200)) + rng.normal(size=(5, 30, 200))
        replies = {c: ({"first": first[c], "last": last[c]}, sizes[c]) for c in range(5)}
        ruling = referee.judge(round, sent, replies)
    return ruling


@pytest.mark.parametrize("sizes", [(100, 100, 100, 100, 200), (1, 1, 1, 1, 1)])
def test_one_who_works_against_the_rest_loses_weight_without_being_accused(sizes):
    ruling = contrary(6, sizes)
    assert [entry.status for entry in ruling.record.clients] == ["used"] * 5
    assert ruling.weights[4] < 0.05 and len({ruling.weights[client] for client in range(4)}) == 1
    assert "of its weight" in ruling.record.clients[4].reason
    assert contrary(6, sizes, without=("conflict",)).sizes == dict(enumerate(sizes))


def test_its_weight_comes_back_once_the_conflict_ends():
    assert contrary(60, until=5).sizes == {0: 100, 1: 100, 2: 100, 3: 100, 4: 200}


def test_a_client_that_outgrows_its_own_past_is_found_under_the_common_threshold():
    def excluded(**settings):
        rng, referee = np.random.default_rng(0), Referee(WardenSettings(**settings), seed=0)
        for round in range(1, 14):
            steps = rng.normal(size=(5, 3000)) * np.array([1, 1, 1, 1, 1.7 if round > 10 else 1])[:, None]
            referee.judge(round, {"w": np.zeros(3000)}, {c: ({"w": steps[c]}, 100) for c in range(5)})
        return {verdict.node_id: verdict.reasons for verdict in referee.verdicts() if verdict.excluded}

    assert list(found := excluded()) == [4] and "has grown" in " ".join(found[4])
    assert not excluded(without=("surge",))


@pytest.mark.parametrize(("clients", "attackers"), [(5, 2), (10, 4)])
def test_colluders_who_send_one_crafted_update_cannot_widen_the_thresholds(clients, attackers):
    def alie(round, sent, honest):
        others = np.stack([honest[client]["w"] for client in range(clients - attackers)])
        return {"w": others.mean(0) + others.std(0)}

    guilty = set(range(clients - attackers, clients))
    assert Run(Bowl([100] * clients, 100, (3000,)), dict.fromkeys(guilty, alie)).play(12).excluded == guilty


def test_a_state_of_format_1_goes_on_with_its_verdicts():
    run = Run(Softmax([100, 180, 320, 560, 1000, 400], 100), claims={2: 6400}).play(6)
    run.referee = Referee()
    run.referee.load_state_dict(load_state(Path(__file__).with_name("referee-format-1.zip")))
    before = run.referee.verdicts()
    assert [verdict.estimated_size for verdict in before] == [109, 160, 288, 956, 803, 41]
    after = run.play(1).referee.verdicts()
    assert [verdict.overstated for verdict in after] == [False, False, True, False, False, False]
    assert after[2].size_score != before[2].size_score and not run.records[-1].notes
    with pytest.raises(FedwardenError, match="has format 4"):
        run.referee.load_state_dict({"format": 4})
