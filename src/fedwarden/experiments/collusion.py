"""Attacks that see every honest update before they answer. No real client can; they are the worst case."""

from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist

import numpy as np

from fedwarden.experiments.rules import Rule, byzfl, trimmed_mean
from fedwarden.experiments.simulation import Federation, Replies, Tamper
from fedwarden.tasks.models import Weights
from fedwarden.training_settings import TrainingSettings

Craft = Callable[[np.ndarray, int], np.ndarray]
"""From the honest updates in rows and the number of attackers, the update that they all send."""


def alie(honest: np.ndarray, attackers: int, least_z: float = 2.5) -> np.ndarray:
    """A Little Is Enough (Baruch et al., 2019): μ + z·σ. Its z is 0 for one of five, hence the floor."""
    supporters = (len(honest) + attackers) // 2 + 1 - attackers
    z = NormalDist().inv_cdf((len(honest) - supporters) / len(honest))
    return honest.mean(0) + max(z, least_z) * honest.std(0, ddof=1)


def ipm(honest: np.ndarray, attackers: int) -> np.ndarray:
    """Inner product manipulation (Xie et al., 2020): −ε·μ, with an ε that reverses the plain mean."""
    return -1.25 * len(honest) / attackers * honest.mean(0)


def min_max(honest: np.ndarray, attackers: int, by_sign: bool = False) -> np.ndarray:
    """Min-Max (Shejwalkar and Houmansadr, 2021): μ − γ·σ or μ − γ·sign(μ), within the honest diameter."""
    mean = honest.mean(0)
    direction = np.sign(mean) if by_sign else honest.std(0, ddof=1)
    widest = max(np.square(honest - update).sum(1).max() for update in honest)
    offsets = mean - honest
    along, length = offsets @ direction, direction @ direction
    room = along**2 + length * (widest - np.square(offsets).sum(1))
    return mean - np.min((along + np.sqrt(room)) / length) * direction


def optimal_alie(honest: np.ndarray, attackers: int, rule: Rule = trimmed_mean) -> np.ndarray:
    """ByzFL's: μ + z·σ, with the z that moves `rule` furthest from μ in twenty tries."""
    return _searched(byzfl().Optimal_ALittleIsEnough, honest, attackers, rule)


def optimal_ipm(honest: np.ndarray, attackers: int, rule: Rule = trimmed_mean) -> np.ndarray:
    """ByzFL's: −ε·μ, with ε found in the same way."""
    return _searched(byzfl().Optimal_InnerProductManipulation, honest, attackers, rule)


def mimic(honest: np.ndarray, attackers: int) -> np.ndarray:
    """ByzFL's: a copy of the first honest update, which gives that client's data too much say."""
    return byzfl().Mimic()(honest).copy()


def _searched(attack: type, honest: np.ndarray, attackers: int, rule: Rule) -> np.ndarray:
    def aggregate(updates: np.ndarray) -> np.ndarray:
        return rule(updates, np.ones(len(updates)), attackers)

    return attack(agg=aggregate, pre_agg_list=[], f=int(attackers))(honest)


def flatten(weights: Mapping[str, np.ndarray], keys: Sequence[str]) -> np.ndarray:
    return np.concatenate([weights[key].ravel() for key in keys], dtype=np.float64)


def unflatten(vector: np.ndarray, like: Weights, keys: Sequence[str]) -> Weights:
    pieces = np.split(vector, np.cumsum([like[key].size for key in keys])[:-1])
    return like | {
        k: p.reshape(like[k].shape).astype(like[k].dtype) for k, p in zip(keys, pieces, strict=True)
    }


def colluding(craft: Craft, federation: Federation, attackers: Sequence[int]) -> Tamper:
    """Replace the attackers' trainable arrays with what `craft` makes of the honest ones."""
    keys = [key for key, _ in federation.hospitals[0].model.named_parameters()]

    def tamper(round: int, sent: Weights, replies: Replies, settings: TrainingSettings) -> None:
        origin = flatten(sent, keys)
        honest = np.stack(
            [flatten(model, keys) for client, (model, _) in replies.items() if client not in attackers]
        )
        crafted = origin + craft(honest - origin, len(attackers))
        for client in attackers:
            model, size = replies[client]
            replies[client] = unflatten(crafted, model, keys), size

    return tamper
