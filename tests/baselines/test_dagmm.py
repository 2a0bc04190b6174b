import copy

import numpy as np
import pytest
import torch
from made_updates import updates_from

from fedwarden.state_file import load_state, save_state
from fedwarden.strategies.detectors.baselines.dagmm import StdNumDagmm, features, train
from fedwarden.strategies.detectors.baselines.dagmm_network import Mixture, Pass, new_network
from fedwarden.strategies.detectors.evidence import CannotJudge


def torch_loss(network, x, extra, kept):
    def run(part, values, activation):
        for layer in network[part][:-1]:
            values = activation(values @ layer[:-1] + layer[-1])
        return values @ network[part][-1][:-1] + network[part][-1][-1]

    x, extra, kept = map(torch.tensor, (x, extra, kept))
    code = run("encoder", x, torch.relu)
    rebuilt = run("decoder", code, torch.tanh)
    distance = (x - rebuilt).norm(dim=1) / x.norm(dim=1)
    z = torch.column_stack([code, distance, torch.cosine_similarity(x, rebuilt), extra])
    density, penalty = 0, 0
    for share in run("membership", z, lambda sums: sums.tanh() * kept).softmax(1).T:
        scatter = torch.cov(z.T, correction=0, aweights=share)
        covariance = scatter + torch.diag(1e-6 * scatter.diag() + 1e-12)
        gaussian = torch.distributions.MultivariateNormal(share @ z / share.sum(), covariance)
        density += share.mean() * gaussian.log_prob(z).exp()
        penalty += (1 / covariance.diag()).sum()
    return (x - rebuilt).square().mean() - 0.1 * density.log().mean() + 0.005 * penalty


@pytest.fixture
def problem():
    rng = np.random.default_rng(1)
    network = new_network(8, 2, rng)
    twin = {part: [torch.tensor(one, requires_grad=True) for one in network[part]] for part in network}
    return network, twin, 5 * rng.normal(size=(20, 8)), rng.normal(size=(20, 2))


def test_gradients_match_autograd(problem):
    network, twin, x, extra = problem
    kept = 2.0 * np.random.default_rng(2).integers(2, size=(20, 10))
    torch_loss(twin, x, extra, kept).backward()
    for part, gradients in Pass(network, x, extra, kept).gradients().items():
        for gradient, layer in zip(gradients, twin[part], strict=True):
            np.testing.assert_allclose(gradient, layer.grad, rtol=1e-6, atol=1e-9)


def test_training_matches_torch_adam(problem):
    network, twin, x, extra = problem
    layers = [layer for part in twin.values() for layer in part]
    optimizer, rng = torch.optim.Adam(layers, lr=0.01, weight_decay=1e-4), np.random.default_rng(3)
    for _ in range(5):
        optimizer.zero_grad()
        torch_loss(twin, x, extra, 2.0 * (rng.random((20, 10)) < 0.5)).backward()
        torch.nn.utils.clip_grad_norm_(layers, 5)
        optimizer.step()
    train(network, x, extra, np.random.default_rng(3))
    for ours, theirs in zip([layer for part in network.values() for layer in part], layers, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)


def test_energy_by_hand():
    # Two far-apart pairs: each point lies one deviation from its mean, in a component of weight one half.
    mixture = Mixture(np.array([[-1.0], [1], [98], [102]]), np.array([[1.0, 0], [1, 0], [0, 1], [0, 1]]))
    narrow = np.log(2) + np.log(2 * np.pi) / 2 + 0.5
    assert mixture.energy == pytest.approx([narrow, narrow, narrow + np.log(2), narrow + np.log(2)], abs=1e-5)


def test_features_end_with_the_deviation_and_the_share_of_the_size():
    rows = features(updates_from([[1, 3], [4, -4]], sizes=[30, 10]))
    np.testing.assert_allclose(rows, [[1, 3, 1, 0.75], [4, -4, 4, 0.25]])


def test_a_free_rider_has_the_highest_energy():
    rng, state, energies = np.random.default_rng(0), {}, []
    for round in range(1, 6):
        rows = 0.01 * (rng.normal(size=(30, 3000)) + rng.normal(size=3000))
        rows[4] = rng.normal(0, 1e-3, 3000)
        state, evidence = StdNumDagmm().score(state, updates_from(rows, round=round))
        energies.append([one.score for one in evidence.values()])
    assert np.mean(energies, axis=0).argmax() == 4
    assert evidence[4].suspect


def test_small_rounds_are_pooled_and_a_saved_state_goes_on_alike(tmp_path):
    rng, state = np.random.default_rng(0), {}
    rounds = [updates_from(rng.normal(size=(5, 40)), round=number) for number in range(1, 5)]
    for updates in rounds[:2]:
        with pytest.raises(CannotJudge, match="needs 12 updates"):
            StdNumDagmm().score(state, updates)
    StdNumDagmm().score(state, rounds[2])
    save_state(tmp_path / "state", state)
    resumed = StdNumDagmm().score(load_state(tmp_path / "state"), rounds[3])[1]
    assert resumed == StdNumDagmm().score(copy.deepcopy(state), rounds[3])[1]


@pytest.mark.parametrize("scale", [0, 1e-30, 1e17])  # Larger values are refused before any detector.
def test_extreme_updates_give_finite_energies(scale):
    rows = np.random.default_rng(0).normal(size=(15, 40))
    for scaled in (rows * scale, np.vstack([rows[:1] * scale, rows[1:]])):
        evidence = StdNumDagmm().score({}, updates_from(scaled))[1]
        assert np.isfinite([one.score for one in evidence.values()]).all()
