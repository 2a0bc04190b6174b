"""Input patterns that one client trains on and no peer ever sees, as with a backdoor's trigger.

Each row of the first layer's update is a mix of that layer's inputs. An odd recorder also brings a pattern of
its own, but only a backdoor needs the layer to answer to it, which shows as a gain.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import CannotJudge, Evidence
from fedwarden.strategies.detectors.geometry import TINY, as_evidence, flat, length, others, unit
from fedwarden.strategies.detectors.memory import running_mean
from fedwarden.strategies.updates import Updates

_WEIGHTS, _INPUTS, _PATTERN = 16384, 4096, 32
"""How much of the layer is read. Patterns across inputs are sought among the first few: the cost is cubic."""
_RIDGE = 0.15
"""Every input counts as having this share of the mean energy, so that an idle one gives a finite ratio."""
_KEPT = 0.6
"""A trigger is there in every round, and noise is not."""


class Novelty:
    name = "novelty"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        if not updates.layers:
            raise CannotJudge
        key = updates.layers[0]
        inputs = min(updates.inputs_of(key), _INPUTS)
        rows, weights = updates.matrix(key, _WEIGHTS // inputs, inputs)
        rows = rows / np.sqrt(length(rows))[..., None]  # Or the few busiest units would decide.
        rows, weights = unit(flat(rows)).reshape(rows.shape), unit(weights.ravel()).reshape(weights.shape)
        path = weights - state.setdefault("start", weights)
        readings = _inputs(state.setdefault("inputs", {}), updates, rows, path)
        readings |= _patterns(
            state.setdefault("patterns", {}), updates, rows[..., :_PATTERN], weights[:, :_PATTERN]
        )
        return state, as_evidence(updates, "It trains on an input pattern that no peer has.", **readings)


def _usual(own: np.ndarray, peers: np.ndarray) -> np.ndarray:
    return (others(own, peers).T / (peers.sum() - peers)).T


def _inputs(memory: State, updates: Updates, rows: np.ndarray, path: np.ndarray) -> dict[str, np.ndarray]:
    """Single inputs, such as a few pixels or columns."""
    now = np.stack([np.square(rows).sum(1), (rows * unit(path.T).T).sum(1)], axis=1)
    energy, gain = running_mean(memory, updates.clients, now, _KEPT).swapaxes(0, 1)
    ridge = _RIDGE / energy.shape[1]
    usual = _usual(energy, updates.peers) + ridge
    excess = np.log((energy + ridge) / usual)
    gained = (gain - _usual(gain, updates.peers)) / np.sqrt(usual)
    return {
        "input": excess.max(1),
        "inputs": np.sqrt(np.square(excess).mean(1)),
        "lone_input": excess.max(1) + excess.min(1),
        "input_share": (energy - usual).max(1),
        "input_gain": gained.max(1),
    }


def _patterns(
    memory: State, updates: Updates, rows: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Mixes of inputs, such as a hum: the highest ratio of a client's energy in one to its peers'."""
    rows, weights = rows / length(flat(rows))[:, None, None], weights / length(weights.ravel())
    # Growth of all units alike favours no pattern.
    gain = rows.mT @ weights - (flat(rows) @ weights.ravel())[:, None, None] * (weights.T @ weights)
    now = np.stack([rows.mT @ rows, (gain + gain.mT) / 2], axis=1).clip(-1, 1)
    energy, gain = running_mean(memory, updates.clients, now, _KEPT).swapaxes(0, 1)
    ridge = _RIDGE * np.eye(rows.shape[2], dtype=np.float32) / rows.shape[2]
    whitening = np.linalg.inv(np.linalg.cholesky(_usual(energy, updates.peers) + ridge))
    ratios = np.linalg.eigvalsh(whitening @ (np.stack([energy, energy + gain]) + ridge) @ whitening.mT)
    plain, gaining = np.log(ratios[..., -1].clip(TINY))
    return {"pattern": plain, "gaining_pattern": gaining, "pattern_gain": gaining - plain}
