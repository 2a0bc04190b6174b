"""A federation drawn at random: who holds and reports what, and how all train."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Literal

import numpy as np
import torch

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.behaviours.overstating import Overstater
from fedwarden.client.behaviours.turn import Turn
from fedwarden.experiments.audit_fit.problems import Problem, Rng, between, one_of
from fedwarden.tasks.base import Examples
from fedwarden.tasks.models import Weights, get_weights, set_weights
from fedwarden.training_settings import TrainingSettings

Series = Literal["any", "giant", "forged"]
"""A giant is one report far above a few others', true or false. Forgers make up their updates."""
FORGERIES = ("own", "last step", "nothing")
"""What a forger adds its noise to."""

_MOST_STEPS, _MOST_EXAMPLES, _STEPS_IN_ALL = 260, 6500, 2400
"""The first two are for a round."""


@dataclass(frozen=True)
class _ForeignTurn(Turn):
    """Training as other people's clients do it: with momentum, or with a ragged last batch."""

    momentum: float = 0
    ragged: bool = False

    def train(self, examples: Examples | None = None) -> Weights:
        examples, rng, settings = examples or self.examples, self.rng(), self.settings
        set_weights(self.model, self.weights)
        build = (
            torch.optim.Adam
            if settings.optimizer == "adam"
            else partial(torch.optim.SGD, momentum=self.momentum)
        )
        optimizer = build(self.model.parameters(), lr=settings.learning_rate, fused=True)
        count, size = len(examples), settings.batch_size
        cuts = range(size, count, size) if self.ragged else -(-count // size)
        for rows in chain(*(np.array_split(rng.permutation(count), cuts) for _ in range(settings.epochs))):
            logits = self.model(self.task.inputs(examples.x[rows], rng))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, torch.as_tensor(examples.y[rows]).long()).backward()
            optimizer.step()
        return get_weights(self.model)


class RandomFederation:
    def __init__(self, problem: Problem, rng: Rng, can_augment: bool, series: Series) -> None:
        with_giant = series == "giant" or (series == "forged" and rng.random() < 0.6)
        few = (4, 5, 5, 5, 5, 6, 8)
        count = one_of(rng, *few) if with_giant else one_of(rng, *few, 10, 10, 14, 20, 20, 20, 20, 30, 50)
        self.factors = _factors(count, series == "forged", rng)
        shares = _shares(self.factors, with_giant, rng)
        self._settings, momentum = _recipe(problem, rng)
        batch, epochs = self._settings.batch_size, self._settings.epochs
        most = min(_MOST_STEPS * batch, _MOST_EXAMPLES) / epochs
        total = min(between(rng, 4, 60) * batch / np.median(shares), most, 0.9 * len(problem.pool))
        self.reported = np.maximum(total * shares, 5).astype(int)
        # The start of a share, and not a sample: a smaller hospital also has fewer patients.
        self.true = np.maximum(1, (self.reported / self.factors).round()).astype(int)
        self.reported = (self.true * self.factors).astype(int)
        self.rounds = int(np.clip(_STEPS_IN_ALL * min(batch, 32) / total / epochs, 10, 30))
        methods = ["simple", "batch", "batch", "rescale", *["augment"] * 3 * can_augment]
        if series == "forged":
            methods, self._growth, self._noise = list(FORGERIES), rng.uniform(0.2, 0.9), between(rng, 0.03, 1)
        shared = one_of(rng, one_of(rng, *methods), None)
        self.methods = [(shared or one_of(rng, *methods)) if factor > 1 else "" for factor in self.factors]
        self._last_sent: Weights | None = None
        self._pads_afresh = rng.random() < 0.3
        seed, ragged = int(rng.integers(2**31)), rng.random() < 0.5
        first = _ForeignTurn(problem.task, problem.model, problem.pool, {}, self._settings, 0, seed, 0)
        self._turns = [
            replace(
                first,
                examples=own.take(slice(self.true[client])),
                identity=client,
                momentum=momentum,
                ragged=ragged,
            )
            for client, own in enumerate(problem.deal(self.reported, rng))
        ]

    def replies(self, round: int, sent: Weights) -> list[Weights]:
        settings, models = self._settings.in_round(round, self.rounds), []
        for turn, method, factor in zip(self._turns, self.methods, self.factors, strict=True):
            seed = turn.seed + round * self._pads_afresh
            turn = replace(turn, weights=sent, settings=settings, round=round, seed=seed)
            if method in FORGERIES:
                models.append(self._forged(turn, method, factor))
            else:
                behaviour = BehaviourSettings.model_validate({"method": method or "simple", "factor": factor})
                models.append(Overstater(behaviour)(turn))
        self._last_sent = sent
        return models

    def _forged(self, turn: Turn, method: str, factor: float) -> Weights:
        """An update of about the length that the report implies, with noise to give it many directions."""
        own = turn.train()
        kept = {"own": own, "last step": turn.stretched(self._last_sent or own, -1)}.get(method, turn.weights)
        wanted, has = turn.deviation(own) * factor**self._growth, turn.deviation(kept)
        noise = self._noise if has else 1
        kept = turn.stretched(kept, wanted * np.sqrt(1 - noise) / (has or 1))
        noisy = turn.noisy(wanted * noise**0.5)
        return {key: kept[key] + noisy[key] - sent for key, sent in turn.weights.items()}


def _recipe(problem: Problem, rng: Rng) -> tuple[TrainingSettings, float]:
    """The settings, and SGD's momentum."""
    adam, momentum = rng.random() < 0.6, one_of(rng, 0, 0, 0.9)
    sgd_rate = problem.sgd_rate * (1 - 0.9 * momentum)
    settings = TrainingSettings(
        learning_rate=between(rng, 5e-4, 6e-3) if adam else sgd_rate * between(rng, 0.3, 2),
        optimizer="adam" if adam else "sgd",
        epochs=one_of(rng, 1, 1, 1, 1, 2, 4),
        batch_size=one_of(rng, 10, 16, 20, 20, 32, 32, 64),
        final_rate=one_of(rng, 1, 1, 0.05),
    )
    return settings, momentum


def _factors(count: int, at_least_one: bool, rng: Rng) -> np.ndarray:
    """M for each client. The overstaters come first."""
    liars = one_of(rng, 0, 1, max(1, count // 5), max(1, count // 5)) if count > 8 else rng.integers(2)
    factors = [one_of(rng, 2, 2, 3, 5, 10, 10, 10, 10, 16) for _ in range(max(liars, at_least_one))]
    return np.array(factors + [1] * (count - len(factors)))


def _shares(factors: np.ndarray, with_giant: bool, rng: Rng) -> np.ndarray:
    """Of the reports."""
    count, liars = len(factors), int((factors > 1).sum())
    shares = np.geomspace(1, one_of(rng, 1, 2, 3, 10, 10, 30) if count > 8 else between(rng, 1, 6), count)
    layout = (
        one_of(rng, "any", "on top", "on top")
        if count <= 8
        else one_of(rng, "any", "any", "on top", "smallest")
    )
    layout = "on top" if with_giant else layout
    if layout != "smallest":
        rng.shuffle(shares)
    if layout == "on top" and liars:
        shares *= factors
    elif layout == "on top":
        shares[0] *= one_of(rng, 3, 5, 10, 10, 16)
    return shares / shares.sum()
