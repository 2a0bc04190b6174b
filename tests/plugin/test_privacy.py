"""Beside a wrapper that adds noise at the server, the released models are the wrapper's own."""

from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from flwr.server import strategy as legacy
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
    parameters,
    record,
    run,
    run_legacy,
    trained,
)

from fedwarden import FedwardenError, Warden, WardenSettings

CLIP = 2.0
WRAPPERS = [
    f"DifferentialPrivacy{side}Side{kind}Clipping"
    for side in ("Server", "Client")
    for kind in ("Fixed", "Adaptive")
]


def private(kind, strategy, noise=0.01, **options):
    if "Fixed" in kind.__name__:
        return kind(strategy, noise, CLIP, len(NODES), **options)
    return kind(strategy, noise, len(NODES), CLIP, clipped_count_stddev=1)


def fixed(strategy, noise=0.01, **options):
    return private(built_in(WRAPPERS[0]), strategy, noise, **options)


def equally(tamper=None, attacker=None):
    def resize(node, round, content):
        content["metrics"]["num-examples"] = 100
        return tamper and "arrays" in content and tamper(node, content)

    return BareGrid(Clients(attacker, lambda *given: resize(*given) or None))


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("outside", [True, False], ids=["Warden(DP)", "DP(Warden)"])
@pytest.mark.parametrize("api", ["message", "legacy"])
def test_the_released_model_is_the_wrappers_own_whoever_attacks(api, outside, name):
    def released(warden):
        np.random.seed(0)
        kind = built_in(name) if api == "message" else getattr(legacy, name)
        inner = FedAvg() if api == "message" else legacy.FedAvg(initial_parameters=parameters())
        strategy = warden(private(kind, inner)) if outside else private(kind, warden(inner))
        if api == "legacy":
            return run_legacy(strategy, 3, ATTACKER)[0]
        return arrays(run(strategy, BareGrid(Clients(ATTACKER)), 3).arrays)

    with flowers_log() as lines:
        guarded = released(Warden)
    assert_same(guarded, released(lambda strategy: strategy), 1e-5 if api == "legacy" else 0)
    assert sum("only observes" in line for line in lines) == 1


@pytest.mark.parametrize("pull", [-30, -3, 0.5, 3, 30])
def test_neighbouring_federations_differ_by_no_more_than_the_noise_covers(pull):
    """Three of seven stand apart. By the side that it takes, one client decides who is in the minority."""

    def released(pull, seed):
        def move(node, content):
            own, start = trained(first_model(), node, 1), first_model()
            factor = pull if node == 10 else -30 if node > 13 else 1
            content["arrays"] = record({key: start[key] + factor * (own[key] - start[key]) for key in own})

        np.random.seed(seed)
        model = run(Warden(fixed(FedAvg(), 1.0), seed=1), equally(move), 1).arrays
        return np.concatenate(model.to_numpy_ndarrays(), axis=None)

    assert np.linalg.norm(released(pull, 0) - released(1, 0)) <= 2 * CLIP / len(NODES) + 1e-4
    assert np.std(released(pull, 0) - released(pull, 1)) == pytest.approx(2**0.5 * CLIP / len(NODES), 0.05)


def test_it_still_gives_its_verdicts_and_will_not_be_made_to_act():
    warden = Warden(fixed(FedAvg()), seed=1)
    run(warden, BareGrid(Clients(ATTACKER)))
    assert excluded(warden) == [ATTACKER] and warden.referee.settings.mode == "observe"
    for wrap in (lambda mode: Warden(fixed(FedAvg()), mode), lambda mode: fixed(Warden(FedAvg(), mode))):
        with pytest.raises(FedwardenError, match="add the noise at the clients"):
            wrap(WardenSettings(mode="enforce"))


def test_a_wrapper_is_found_through_a_class_of_ones_own():
    class Holder(FedAvg):
        def __init__(self, base):
            super().__init__()
            self.base = base

    fixed(Holder(inside := Warden(FedAvg())))
    deprecated = Warden(legacy.DPFedAvgAdaptive(legacy.FedAvg(), 100))
    for warden in (inside, deprecated, Warden(Holder(fixed(FedAvg())))):
        assert warden.referee.settings.mode == "observe"


def test_with_noise_at_the_clients_it_acts():
    mods = pytest.importorskip("flwr.clientapp.mod")
    if not hasattr(mods, "LocalDpMod"):
        pytest.skip("this Flower release has no LocalDpMod")
    noise, clients = mods.LocalDpMod(4.0, 0.01, 5.0, 1e-5), Clients(ATTACKER)

    def answer(instruction):
        if instruction.metadata.dst_node_id == ATTACKER:
            return clients(instruction)
        return noise(instruction, Context(1, 1, {}, RecordDict(), {}), lambda message, _: clients(message))

    warden = Warden(FedAvg(fraction_evaluate=0), seed=1)
    model = arrays(run(warden, BareGrid(answer)).arrays)
    assert excluded(warden) == [ATTACKER]
    assert np.linalg.norm(model["weight"]) < 0.85 * np.linalg.norm(first_model()["weight"])


def test_an_adaptive_clipping_norm_is_saved():
    kind = built_in("DifferentialPrivacyServerSideAdaptiveClipping")
    first, second = (Warden(kind(FedAvg(), 0.0, 7)) for _ in range(2))
    run(first)
    second.load_state_dict(first.state_dict())
    assert second.clipping_norm == first.clipping_norm != 0.1


class Accountant:
    """Spends one ε a release, by Flower's PrivacyAccountant protocol."""

    def __init__(self):
        from flwr.serverapp import SamplingMethod

        method = SamplingMethod.NO_AMPLIFICATION
        self.config = SimpleNamespace(sampling_method=method, population_size=7, max_epsilon=None)
        self.releases = 0

    def compose(self, event):
        self.releases += 1

    def get_privacy_spent(self):
        return SimpleNamespace(epsilon=self.releases, delta=1e-5, num_releases=self.releases)

    def state_dict(self):
        return {"releases": self.releases}

    def load_state_dict(self, state):
        self.releases = state["releases"]


def test_a_spent_budget_never_falls(tmp_path):
    if not hasattr(fixed(FedAvg()), "accountant"):
        pytest.skip("this Flower release has no accountant")

    def crash(number, model):
        if number == 2:
            warden.save(tmp_path / "older")
        if number == 4:
            raise KeyboardInterrupt

    warden, resumed = (Warden(fixed(FedAvg(), accountant=Accountant()), out=tmp_path / "run") for _ in "ab")
    with pytest.raises(KeyboardInterrupt):
        run(warden, equally(), 6, evaluate_fn=crash)
    warden.load(tmp_path / "older")
    resumed.load(tmp_path / "older")
    assert (warden.privacy_spent().epsilon, resumed.privacy_spent().epsilon) == (4, 2)
    run(resumed, equally(), 1)
    assert resumed.privacy_spent().epsilon == 5


def test_one_sum_in_every_result_is_refused_and_equal_updates_are_not():
    def federate(model):
        warden = Warden(legacy.FedAvg(initial_parameters=parameters()))
        return run_legacy(warden, 4, tamper=lambda node, _, result: setattr(result, "parameters", model()))[0]

    ones = {key: np.ones_like(array) for key, array in first_model().items()}
    assert_same(federate(lambda: parameters(ones)), dict(enumerate(ones.values())), 1e-6)
    shared = parameters(ones)
    with pytest.raises(FedwardenError, match="secure aggregation"):
        federate(lambda: shared)
