"""The overstater (Takahashi, Ichikawa and Takahashi, 2021), and how it backs a size M times its own."""

from dataclasses import replace

import numpy as np

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.behaviours.turn import Turn
from fedwarden.tasks.base import Examples
from fedwarden.tasks.models import Weights


class Overstater:
    def __init__(self, settings: BehaviourSettings) -> None:
        self._factor, self._method = settings.factor, settings.method
        self._padded: Examples | None = None

    def __call__(self, turn: Turn) -> Weights:
        if self._method == "batch":
            smaller = max(1, round(turn.settings.batch_size / self._factor))
            return replace(turn, settings=turn.settings.model_copy(update={"batch_size": smaller})).train()
        if self._method == "augment":
            return turn.train(self._pad(turn))
        if self._method == "rescale":
            return self._rescaled(turn)
        return turn.train()

    def _pad(self, turn: Turn) -> Examples:
        if self._padded is None:
            own = turn.examples
            copies = own.take(np.arange(round(len(own) * (self._factor - 1))) % len(own))
            altered = Examples(turn.task.augment(copies.x, turn.lasting_rng()), copies.y)
            self._padded = Examples.join([own, altered])
        return self._padded

    def _rescaled(self, turn: Turn) -> Weights:
        """Stretch the update to the length that the claimed number of steps gives, found by taking them."""
        own, reply = turn.examples, turn.train()
        repeated = own.take(np.arange(round(len(own) * self._factor)) % len(own))
        return turn.stretched(reply, turn.deviation(turn.train(repeated)) / turn.deviation(reply))
