"""STD-NUM-DAGMM (Takahashi, Ichikawa and Takahashi, 2021): DAGMM with each update's spread and reported size.

It finds what is unusual, not what is harmful, and a tight group of attackers can look usual.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.baselines.common import narrowed, outlier_fence
from fedwarden.strategies.detectors.baselines.dagmm_network import (
    MEMBERSHIP_UNITS,
    Network,
    Pass,
    new_network,
)
from fedwarden.strategies.detectors.evidence import CannotJudge, Evidence
from fedwarden.strategies.updates import Updates

_WIDTH = 1024
# Two Gaussians in five dimensions are singular on fewer than 12 points, so small rounds are pooled.
_FEWEST_ROWS = 12
_POOLED_ROWS = 20
_STEPS = 5
_RATE = 0.01
_DECAY = 1e-4
_LONGEST_GRADIENT = 5.0


class StdNumDagmm:
    """Scores the energy of each update under a mixture that goes on learning in every round."""

    name = "std-num-dagmm"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        count = len(updates.clients)
        rows = features(updates)
        rows = np.vstack([rows, state.get("pool", rows[:0])])[: max(count, _POOLED_ROWS)]
        state["pool"] = rows[:_POOLED_ROWS].copy()
        if len(rows) < _FEWEST_ROWS:
            raise CannotJudge(f"STD-NUM-DAGMM needs {_FEWEST_ROWS} updates and has seen {len(rows)}.")
        x, extra = rows[:, :-2], rows[:, -2:]
        rng = np.random.default_rng([updates.seed, updates.round])
        if "network" not in state:
            state["network"] = new_network(x.shape[1], extra.shape[1], rng)
        train(state["network"], x, extra, rng)
        energies = Pass(state["network"], x, extra).mixture.energy
        fence = outlier_fence(energies)
        return state, {
            client: Evidence(float(energy), fence, f"STD-NUM-DAGMM: energy {energy:.1f} is over {fence:.1f}.")
            for client, energy in zip(updates.clients, energies[:count], strict=True)
        }


def features(updates: Updates) -> np.ndarray:
    """Each update, folded but with entries of the same size; their deviation; its share of the sizes."""
    entries = sum(array.size for array in updates.base.values())
    sums = np.array([sum(float(model[key].sum()) for key in updates.base) for model in updates.models])
    means = (sums - sum(float(array.sum()) for array in updates.base.values())) / entries
    deviations = np.sqrt((np.square(updates.norms, dtype=np.float64) / entries - means**2).clip(0))
    x = narrowed(updates, _WIDTH)
    sizes = updates.sizes.astype(np.float64)
    return np.column_stack([x * np.sqrt(x.shape[1] / entries), deviations, sizes / sizes.sum()])


def train(network: Network, x: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> None:
    """A few full-batch steps of a fresh Adam, in place."""
    layers = [layer for part in network.values() for layer in part]
    moments = [np.zeros((2, *layer.shape)) for layer in layers]
    for step in range(1, _STEPS + 1):
        kept = 2.0 * (rng.random((len(x), MEMBERSHIP_UNITS)) < 0.5)
        by_part = Pass(network, x, extra, kept).gradients()
        gradients = [gradient for part in network for gradient in by_part[part]]
        length = np.sqrt(sum(np.vdot(gradient, gradient) for gradient in gradients))
        for layer, raw, (first, second) in zip(layers, gradients, moments, strict=True):
            gradient = raw * (_LONGEST_GRADIENT / max(length, _LONGEST_GRADIENT)) + _DECAY * layer
            first += 0.1 * (gradient - first)
            second += 0.001 * (gradient**2 - second)
            layer -= _RATE / (1 - 0.9**step) * first / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
