import numpy as np
import pytest
from flwr import common
from flwr.server import strategy as legacy
from plugin_rig import (
    ATTACKER,
    NODES,
    assert_same,
    excluded,
    first_model,
    parameters,
    reasons,
    run_legacy,
)

from fedwarden import Warden
from fedwarden.run_folder import RunFolder


class Own(legacy.FedAvg):
    def aggregate_fit(self, server_round, results, failures):
        model, _ = super().aggregate_fit(server_round, results, failures)
        return model, {"sites": " ".join(sorted(result.metrics["site"] for _, result in results))}


OPTIONS = {
    legacy.FedAvg: {},
    legacy.FedProx: {"proximal_mu": 0.1},
    legacy.FedAvgM: {"server_momentum": 0.5},
    legacy.FedAdam: {},
    legacy.FedYogi: {},
    legacy.FedMedian: {},
    legacy.Krum: {"num_malicious_clients": 1, "num_clients_to_keep": 5},
    Own: {},
}


def make(kind=legacy.FedAvg, model=None, **options):
    def mean_accuracy(reports):
        return {"accuracy": sum(n * m["accuracy"] for n, m in reports) / sum(n for n, _ in reports)}

    return kind(
        initial_parameters=parameters(model),
        on_fit_config_fn=lambda round: {"round": round},
        evaluate_metrics_aggregation_fn=mean_accuracy,
        **OPTIONS[kind],
        **options,
    )


@pytest.mark.parametrize("kind", OPTIONS)
def test_with_honest_clients_the_result_is_the_strategys_own(kind):
    warden = Warden(make(kind), seed=1)
    assert isinstance(warden, legacy.Strategy)
    (model, history), (own_model, own) = run_legacy(warden), run_legacy(make(kind))
    assert_same(model, own_model, 1e-4)  # Threads deliver the results in any order.
    assert history.losses_distributed[-1] == pytest.approx(own.losses_distributed[-1])
    assert history.metrics_distributed["accuracy"][-1] == pytest.approx(
        own.metrics_distributed["accuracy"][-1]
    )
    assert own.metrics_distributed_fit.items() <= history.metrics_distributed_fit.items()


@pytest.mark.parametrize("kind", OPTIONS)
def test_an_attacker_is_caught(kind):
    warden = Warden(make(kind), seed=1)
    model, history = run_legacy(warden, 5, ATTACKER)
    own_model, own = run_legacy(make(kind), 5, nodes=NODES[:-1])
    assert excluded(warden) == [ATTACKER]
    assert_same(model, own_model, 1e-4)
    assert history.metrics_distributed_fit["warden/excluded"][-1] == (5, 1)
    assert history.losses_distributed[-1] == pytest.approx(own.losses_distributed[-1])


def test_a_cid_may_be_any_text():
    cids = dict(zip(NODES, ["7", "07", "", "ipv4:[::1]:5", "東京", "9" * 5000, "-1"], strict=True))
    warden = Warden(make(), seed=1)
    warden.exclude("東京", "asked to leave")
    run_legacy(warden, 5, ATTACKER, cid=cids.get)
    assert {verdict.name for verdict in warden.verdicts()} >= set(cids.values()) - {""}
    assert len(warden.verdicts()) == len(cids)
    assert {verdict.name for verdict in warden.verdicts() if verdict.excluded} == {"-1", "東京"}


def fail(result):
    raise RuntimeError("lost")


def setting(name, value):
    return lambda result: setattr(result, name, value)


@pytest.mark.parametrize(
    "spoil",
    [
        setting("num_examples", -600),
        setting("num_examples", 0),
        setting("parameters", common.Parameters([b"junk", b""], "numpy.ndarray")),
        setting("parameters", common.Parameters([], "")),
        setting("parameters", parameters({key: array * np.nan for key, array in first_model().items()})),
        setting("status", common.Status(common.Code.FIT_NOT_IMPLEMENTED, "no")),
        fail,
    ],
)
def test_a_bad_result_costs_only_its_sender(spoil):
    warden = Warden(make())
    model, history = run_legacy(warden, 2, tamper=lambda node, _, result: node == ATTACKER and spoil(result))
    assert_same(model, run_legacy(make(), 2, nodes=NODES[:-1])[0], 1e-5)
    assert 0.5 < history.losses_distributed[-1][1] < 0.8
    assert spoil is fail or "refused" in reasons(warden, ATTACKER)


@pytest.mark.parametrize(
    "spoil", [setting("loss", 1e9), setting("metrics", {}), setting("metrics", {"accuracy": "x"})]
)
def test_a_false_evaluation_does_not_swing_the_result(spoil):
    _, history = run_legacy(
        Warden(make()), 1, tamper=lambda node, _, result: node == ATTACKER and spoil(result)
    )
    assert history.losses_distributed[0][1] == pytest.approx(0.65, abs=0.03)
    assert history.metrics_distributed["accuracy"][0][1] == pytest.approx(0.52, abs=0.03)


def test_a_strategy_that_accepts_no_failures_still_hears_of_them():
    warden = Warden(make(accept_failures=False))
    model, _ = run_legacy(warden, 1, tamper=lambda node, _, result: node == ATTACKER and fail(result))
    assert_same(model, dict(enumerate(first_model().values())))


def test_fedavgm_goes_on_after_a_lost_first_round():
    model, _ = run_legacy(Warden(make(legacy.FedAvgM)), 3, tamper=lambda _, round, it: round > 1 or fail(it))
    assert np.linalg.norm(model[0]) < 0.95 * np.linalg.norm(first_model()["weight"])


@pytest.mark.parametrize("kind", [legacy.FedAvg, legacy.FedAvgM, legacy.FedAdam])
def test_a_resumed_run_is_the_uninterrupted_one(kind, tmp_path):
    first = Warden(make(kind), seed=1)
    model, _ = run_legacy(first, 2, ATTACKER)
    first.save(tmp_path / "state")
    second = Warden(make(kind, model))
    second.load(tmp_path / "state")
    assert_same(
        run_legacy(second, 3, ATTACKER)[0], run_legacy(Warden(make(kind), seed=1), 5, ATTACKER)[0], 1e-4
    )
    assert excluded(second) == [ATTACKER] and second.last_round.round == 5


def test_out_gets_the_run_and_its_report(tmp_path):
    warden = Warden(make(evaluate_fn=lambda round, model, config: (0.5, {"note": "text"})), out=tmp_path)
    run_legacy(warden, 4, ATTACKER)
    assert (tmp_path / "report.html").exists()
    warden.finish()
    folder = RunFolder(tmp_path)
    assert [one.round for one in folder.rounds()] == [1, 2, 3, 4] and folder.summary().finished
    assert folder.rounds()[-1].metrics.keys() == {"loss", "accuracy", "server loss"}
