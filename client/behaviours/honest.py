"""The honest client."""

from fedwarden.client.behaviours.turn import Turn
from fedwarden.tasks.models import Weights


def honest(turn: Turn) -> Weights:
    return turn.train()
