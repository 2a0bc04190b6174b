"""Who holds which rows of a pool."""

import numpy as np

from fedwarden.experiments.federations.chance import Rng
from fedwarden.experiments.federations.data import Pool
from fedwarden.experiments.federations.scenario import Scenario


def affinities(scenario: Scenario, pool: Pool, rng: Rng) -> np.ndarray:
    """For each client and row, the odds that the client meets such a row."""
    clients, skew = scenario.clients, scenario.skew
    if pool.sources is not None and (skew == "sources" or not pool.y.any()):
        return _in_turn(pool.sources, clients, 1, rng)
    kinds = pool.y if pool.classes else np.digitize(pool.y, np.quantile(pool.y, [0.2, 0.4, 0.6, 0.8]))
    if skew == "shards":
        return _in_turn(kinds, clients, min(2, kinds.max()), rng)
    odds = np.ones((clients, len(kinds)))
    if skew == "sole":
        odds[1:, kinds == rng.choice(kinds)] = 0
        odds[0, odds[1] == 0] = rng.choice([1, 10])
    elif isinstance(skew, float):
        odds = (rng.dirichlet(np.full(kinds.max() + 1, skew), clients) + 1e-6)[:, kinds]
    return odds


def _in_turn(kinds: np.ndarray, clients: int, least: int, rng: Rng) -> np.ndarray:
    """Hand out the kinds until all are given and each client has `least`."""
    order = rng.permutation(np.unique(kinds))
    given = np.resize(order, max(len(order), least * clients))
    return np.array([np.isin(kinds, part) for part in np.array_split(given, clients)], float)


def deal(scenario: Scenario, odds: np.ndarray, rng: Rng) -> list[np.ndarray]:
    """Each client's rows. Two clients share one only where the pool runs out."""
    sizes = rng.permutation(np.geomspace(1, scenario.spread, scenario.clients))
    sizes[0] = np.median(sizes) * rng.uniform(5, 12) if scenario.odd == "giant" else sizes[0]
    sizes *= scenario.steps * scenario.batch / scenario.epochs / np.sqrt(sizes.mean() * np.median(sizes))
    sizes *= min(1, 1.5 * odds.shape[1] / sizes.sum())
    left, parts = np.ones(odds.shape[1]), []
    for own, size in zip(odds, sizes.clip(6).astype(int), strict=True):
        chances = own * left
        parts.append(rng.choice(len(own), min(size, (own > 0).sum()), False, chances / chances.sum()))
        left[parts[-1]] = 0.01
    return parts
