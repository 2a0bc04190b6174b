"""The noise is measured: the same run is made with a noise multiplier of 1 and of 0."""

from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ConfigRecord, Context, Error, RecordDict
from flwr.server import LegacyContext, ServerConfig, SimpleClientManager
from flwr.server import strategy as legacy
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.serverapp.strategy import FedAvg
from plugin_rig import (
    ATTACKER,
    NODES,
    BareGrid,
    Clients,
    arrays,
    assert_same,
    built_in,
    excluded,
    first_model,
    flowers_log,
    one_round,
    parameters,
    reasons,
    record,
    run,
    run_legacy,
)

from fedwarden import FedwardenError, Warden

CLIP = 50.0
MODEL = {"weight": np.random.default_rng(0).normal(size=(200, 100)).astype(np.float32)}
WRAPPERS = [
    f"DifferentialPrivacy{side}Side{kind}Clipping"
    for side in ("Server", "Client")
    for kind in ("Fixed", "Adaptive")
]


def private(kind, strategy, noise):
    if "Fixed" in kind.__name__:
        return kind(strategy, noise, CLIP, len(NODES))
    return kind(strategy, noise, len(NODES), CLIP, clip_norm_lr=1e-9, clipped_count_stddev=100)


def message_run(name, outside, noise, sizes, warden=Warden):
    def resize(node, round, content):
        content["metrics"]["num-examples"] = sizes[node]

    kind, inner = built_in(name), FedAvg()
    guard = warden(private(kind, inner, noise) if outside else inner)
    strategy = guard if outside else private(kind, guard, noise)
    return run(strategy, BareGrid(Clients(tamper=resize)), 1, MODEL).arrays["weight"].numpy(), strategy, guard


def legacy_run(name, outside, noise, sizes, warden=Warden):
    kind, inner = getattr(legacy, name), legacy.FedAvg(initial_parameters=parameters(MODEL))
    guard = warden(private(kind, inner, noise) if outside else inner)
    strategy = guard if outside else private(kind, guard, noise)
    model, _ = run_legacy(
        strategy, 1, tamper=lambda node, _, result: setattr(result, "num_examples", sizes[node])
    )
    return model[0], strategy, guard


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("outside", [True, False], ids=["Warden(DP)", "DP(Warden)"])
@pytest.mark.parametrize("federate", [message_run, legacy_run])
class TestNoise:
    @pytest.mark.parametrize(
        ("changed", "largest_weight"),
        [({10: 0, 11: 0, 12: 0}, 1 / 4), ({10: 300}, 1 / 3), ({10: 10**9}, 1 / 2)],
    )
    def test_it_covers_the_heaviest_client(self, federate, outside, name, changed, largest_weight):
        sizes = dict.fromkeys(NODES, 100) | changed
        np.random.seed(0)
        noisy, strategy, warden = federate(name, outside, 1.0, sizes)
        clean, _, _ = federate(name, outside, 0.0, sizes)
        assert max(verdict.weight for verdict in warden.verdicts()) == pytest.approx(largest_weight)
        assert np.std(noisy - clean) == pytest.approx(CLIP * largest_weight, rel=0.02)
        assert (strategy.noise_multiplier, strategy.num_sampled_clients) == (pytest.approx(1, 1e-3), 7)

    def test_it_is_the_wrappers_own_when_nothing_changes(self, federate, outside, name):
        models = []
        for warden in (Warden, lambda strategy: strategy):
            np.random.seed(0)
            models.append(federate(name, outside, 1.0, dict.fromkeys(NODES, 100), warden)[0])
        np.testing.assert_allclose(*models, atol=1e-4)


def fixed(strategy, noise=0.01, **options):
    return built_in("DifferentialPrivacyServerSideFixedClipping")(strategy, noise, 2.0, 7, **options)


def test_outside_the_wrapper_warden_sees_the_attack_that_clipping_hides():
    warden = Warden(fixed(FedAvg()), seed=1)
    with flowers_log() as lines:
        run(warden, BareGrid(Clients(ATTACKER)))
    assert excluded(warden) == [ATTACKER]
    assert sum("not differentially private" in line for line in lines) == 1
    assert not any("Put Warden outside" in line or "differs from the number" in line for line in lines)


def test_inside_the_wrapper_warden_says_what_is_lost():
    with flowers_log() as lines:
        run(fixed(Warden(FedAvg())), rounds=2)
    assert sum("Put Warden outside" in line for line in lines) == 1


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda content: Error(2, "no"), "error"),
        (lambda c: c.update(arrays=record(first_model())), "unchanged"),
    ],
)
def test_one_client_cannot_stop_the_wrappers_round(spoil, words):
    warden = Warden(fixed(FedAvg(), 0.0))
    model, _ = one_round(
        warden, BareGrid(Clients(tamper=lambda n, _, c: spoil(c) if n == ATTACKER else None))
    )
    assert_same(model, one_round(fixed(FedAvg(), 0.0), BareGrid(nodes=NODES[:-1]))[0])
    assert words in reasons(warden, ATTACKER)


def test_an_adaptive_clipping_norm_is_saved():
    kind = built_in("DifferentialPrivacyServerSideAdaptiveClipping")
    first, second = (Warden(kind(FedAvg(), 0.0, 7)) for _ in range(2))
    run(first)
    second.load_state_dict(first.state_dict())
    assert second.clipping_norm == first.clipping_norm != 0.1


class Accountant:
    """Counts releases, by Flower's PrivacyAccountant protocol."""

    def __init__(self):
        from flwr.serverapp import SamplingMethod

        method = SamplingMethod.NO_AMPLIFICATION
        self.config = SimpleNamespace(sampling_method=method, population_size=7, max_epsilon=None)
        self.releases = []

    def compose(self, event):
        self.releases.append(event.noise_multiplier)

    def get_privacy_spent(self):
        return SimpleNamespace(epsilon=1.0, delta=1e-5, num_releases=len(self.releases))

    def state_dict(self):
        return {"releases": self.releases}

    def load_state_dict(self, state):
        self.releases = list(state["releases"])


def test_an_accounted_run_goes_on_without_the_attacker_and_keeps_its_account():
    if not hasattr(fixed(FedAvg()), "accountant"):
        pytest.skip("this Flower release has no accountant")
    warden, resumed = (Warden(fixed(FedAvg(), accountant=Accountant()), seed=1) for _ in range(2))
    model = arrays(run(warden, BareGrid(Clients(ATTACKER))).arrays)
    assert np.linalg.norm(model["weight"]) < 0.9 * np.linalg.norm(first_model()["weight"])
    assert [verdict.weight for verdict in warden.verdicts()] == [1 / 6] * 6 + [0]
    resumed.load_state_dict(warden.state_dict())
    assert resumed.accountant.releases == [0.01] * 4


def test_the_deprecated_wrappers_are_refused_in_both_orders():
    with pytest.raises(FedwardenError, match="deprecated DPFedAvg"):
        Warden(legacy.DPFedAvgAdaptive(legacy.FedAvg(), 100))
    with pytest.raises(FedwardenError, match="deprecated DPFedAvg"):
        run_legacy(legacy.DPFedAvgFixed(Warden(legacy.FedAvg(initial_parameters=parameters())), 7, 1.0))


def test_secagg_is_refused_before_any_client_is_asked():
    state = RecordDict({MAIN_PARAMS_RECORD: record(first_model())})
    state[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: 1})
    context = LegacyContext(
        Context(1, 1, {}, state, {}), ServerConfig(), Warden(legacy.FedAvg()), SimpleClientManager()
    )
    with pytest.raises(FedwardenError, match="secure aggregation"):
        SecAggPlusWorkflow(3, 2)(BareGrid(answer=pytest.fail), context)


def test_one_sum_in_every_result_is_refused_and_equal_updates_are_not():
    def federate(model):
        warden = Warden(legacy.FedAvg(initial_parameters=parameters()))
        return run_legacy(warden, 4, tamper=lambda node, _, result: setattr(result, "parameters", model()))[0]

    ones = {key: np.ones_like(array) for key, array in first_model().items()}
    assert_same(federate(lambda: parameters(ones)), dict(enumerate(ones.values())), 1e-6)
    shared = parameters(ones)
    with pytest.raises(FedwardenError, match="secure aggregation"):
        federate(lambda: shared)
