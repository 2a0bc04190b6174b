"""The free-rider (Lin, Du and Liu, 2019): it never trains."""

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.behaviours.turn import Turn
from fedwarden.tasks.models import Weights

_NOISE = 1e-3


class FreeRider:
    def __init__(self, settings: BehaviourSettings) -> None:
        self._ride, self._noise = settings.ride, _NOISE * (settings.strength or 1)
        self._last_seen: Weights | None = None

    def __call__(self, turn: Turn) -> Weights:
        last_seen, self._last_seen = self._last_seen, turn.weights
        if self._ride == "noise":
            return turn.noisy(self._noise)
        if self._ride == "delta" and last_seen:
            return turn.stretched(last_seen, -1)
        return turn.weights
