"""The poisoner: it sends g(t)·W_real + (1 − g(t))·W_false (Shalom, Leshem and Bajwa, 2024)."""

import math

import numpy as np

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.behaviours.poisons import poison_for
from fedwarden.client.behaviours.turn import Turn
from fedwarden.tasks.models import Weights


def honest_share(settings: BehaviourSettings, round: int) -> float:
    """g(t). It is 1 while the attack rests."""
    if not settings.is_active(round):
        return 1.0
    age = round - settings.start
    return {
        "none": 0.0,
        "linear": max(0.0, 1 - age / settings.ramp),
        "sqrt": 1 / math.sqrt(1 + 8 * age / settings.ramp),
        "exponential": 0.25 ** (age / settings.ramp),
    }[settings.g]


def blend(real: Weights, false: Weights, g: float) -> Weights:
    return {key: np.asarray(g * value + (1 - g) * false[key], value.dtype) for key, value in real.items()}


class Poisoner:
    def __init__(self, settings: BehaviourSettings) -> None:
        self._settings = settings
        self._false_model = poison_for(settings)

    def __call__(self, turn: Turn) -> Weights:
        g = honest_share(self._settings, turn.round)
        if g == 1:
            return turn.train()
        false = self._false_model(turn)
        return false if g == 0 else blend(turn.train(), false, g)
