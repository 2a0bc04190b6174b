"""The clients: honest ones with their own ways, and attackers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.behaviours.turn import Turn
from fedwarden.client.hospital import behaviour_for
from fedwarden.experiments.federations.chance import Rng, between, one_of
from fedwarden.experiments.federations.problem import Problem, ProblemTurn
from fedwarden.experiments.federations.scenario import Oddity
from fedwarden.tasks.base import Examples
from fedwarden.tasks.models import Weights
from fedwarden.training_settings import TrainingSettings


@dataclass
class Member:
    identity: int
    examples: Examples
    training: TrainingSettings
    behaviour: BehaviourSettings
    joins: int = 1
    view: Callable[[np.ndarray], np.ndarray] | None = None
    """What its own equipment makes of an input."""
    noise: float = 0
    """The length of its privacy noise, as a multiple of its first update's."""

    def __post_init__(self) -> None:
        self._behave: Callable[[Turn], Weights] | None = None
        self._deviation = 0.0

    @property
    def reported_size(self) -> int:
        return round(len(self.examples) * self.behaviour.factor)

    def reply(self, problem: Problem, sent: Weights, round: int, rounds: int, seed: int) -> Weights:
        settings = self.training.in_round(round, rounds)
        turn = ProblemTurn(
            problem, problem.network, self.examples, sent, settings, round, seed, self.identity
        )
        self._behave = self._behave or behaviour_for(self.behaviour)
        reply = self._behave(turn)
        if not self.noise:
            return reply
        self._deviation = self._deviation or self.noise * turn.deviation(reply)
        return replace(turn, weights=reply).noisy(self._deviation)

    def differ(self, oddity: Oddity, rng: Rng, most: float = 4) -> None:
        training, factor = self.training, between(rng, most / 2, most * 1.1) ** one_of(rng, 1, 1, -1)
        changes: dict[str, dict[str, float]] = {
            "epochs": {"epochs": max(1, round(training.epochs * max(factor, 1 / factor)))},
            "batch": {"batch_size": max(2, round(training.batch_size * factor))},
            "rate": {"learning_rate": training.learning_rate * factor},
        }
        self.training = training.model_copy(update=changes.get(oddity))
        if oddity == "noise":
            self.noise = between(rng, 0.5, 8)
        if oddity in ("gain", "rotated", "inverted") and self.examples.x.dtype.kind == "f":
            self.view = _view(oddity, self.examples.x, rng)
            self.examples = Examples(self.view(self.examples.x), self.examples.y)


def _view(oddity: Oddity, x: np.ndarray, rng: Rng) -> Callable[[np.ndarray], np.ndarray]:
    gain, offset = one_of(rng, 0.5, 1.2, 1.5, 2, 3), one_of(rng, 0, 0, 0.5) * float(x.std())
    if oddity == "gain":
        return lambda x: gain * x + offset
    if oddity == "inverted":
        # All of an image or a signal, but only some columns of a table.
        flipped, top = rng.random(x.shape[1]) < 0.3 if x.ndim == 2 else True, float(x.max() * (x.min() >= 0))
        return lambda x: np.where(flipped, top - x, x)
    if x.ndim == 4:
        turns = one_of(rng, 1, 1, 2)
        return lambda x: np.rot90(x, turns, (2, 3)).copy()
    if x.ndim == 3:
        return lambda x: x[:, :, ::-1].copy()
    angle = rng.uniform(0.3, 1)
    return lambda x: (np.cos(angle) * x + np.sin(angle) * np.roll(x, 1, axis=1)).astype(x.dtype)
