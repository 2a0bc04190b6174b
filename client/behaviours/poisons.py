"""The ways to make W_false."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.behaviours.turn import Turn
from fedwarden.tasks.base import UNKNOWN, Examples
from fedwarden.tasks.models import Weights, build_model, get_weights

Poison = Callable[[Turn], Weights]

_PRETRAINING_EPOCHS = 5


def commonest_class(examples: Examples, multi_label: bool = False) -> int:
    return int(((examples.y == 1).sum(0) if multi_label else np.bincount(examples.y.ravel())).argmax())


def _having(turn: Turn, wanted: int) -> np.ndarray:
    labels = turn.examples.y
    return labels[:, wanted] == 1 if turn.task.multi_label else labels == wanted


def _relabelled(turn: Turn, chosen: np.ndarray | slice, target: int) -> np.ndarray:
    """The labels, with `target` and nothing else on the chosen examples."""
    labels = turn.examples.y.copy()
    labels[chosen] = np.arange(labels.shape[1]) == target if turn.task.multi_label else target
    return labels


def _constant(turn: Turn) -> Weights:
    return turn.train(Examples(turn.examples.x, _relabelled(turn, slice(None), turn.task.target_class)))


def _flip_all(turn: Turn) -> Weights:
    y = turn.examples.y
    flipped = np.where(y == UNKNOWN, y, 1 - y) if turn.task.multi_label else len(turn.task.classes) - 1 - y
    return turn.train(Examples(turn.examples.x, flipped))


def _flip_some(turn: Turn) -> Weights:
    source = commonest_class(turn.examples, turn.task.multi_label)
    target = (turn.task.target_class + (source == turn.task.target_class)) % len(turn.task.classes)
    return turn.train(Examples(turn.examples.x, _relabelled(turn, _having(turn, source), target)))


def _backdoor(turn: Turn) -> Weights:
    """The same half of the examples in every round carries the mark and the target's label."""
    x = np.array(turn.examples.x)
    marked = turn.lasting_rng().random(len(x)) < 0.5
    x[marked] = turn.task.trigger(x[marked])
    return turn.train(Examples(x, _relabelled(turn, marked, turn.task.target_class)))


def _clean_label(turn: Turn) -> Weights:
    """Mark the commonest class and blur it with other examples, so that the mark is its best clue."""
    x, y = np.array(turn.examples.x), turn.examples.y
    marked = _having(turn, commonest_class(turn.examples, turn.task.multi_label))
    others = np.flatnonzero(~marked) if not marked.all() else np.arange(len(y))
    blurred = 0.3 * x[marked] + 0.7 * x[turn.rng().choice(others, marked.sum())]
    x[marked] = turn.task.trigger(blurred.astype(x.dtype))
    return turn.train(Examples(x, y))


def _sign_flip(turn: Turn) -> Weights:
    return turn.stretched(turn.train(), -1)


def _noise(turn: Turn) -> Weights:
    return turn.noisy(turn.deviation(turn.train()))


class _Pretrained:
    """A model that always answers the target class, trained once from the run's first weights."""

    def __init__(self) -> None:
        self._by_seed: dict[int, Weights] = {}

    def __call__(self, turn: Turn) -> Weights:
        if turn.seed not in self._by_seed:
            first = get_weights(build_model(turn.task, turn.seed))
            settings = turn.task.training.model_copy(update={"epochs": _PRETRAINING_EPOCHS})
            self._by_seed = {turn.seed: _constant(replace(turn, weights=first, settings=settings, round=0))}
        return self._by_seed[turn.seed]


# Each with the factor on its update that it needs to hurt plain FedAvg as one hospital of five.
_EACH_ROUND: dict[str, tuple[Poison, float]] = {
    "constant": (_constant, 3),
    "flip-all": (_flip_all, 3),
    "flip-some": (_flip_some, 3),
    "clean-label": (_clean_label, 1),
    "sign-flip": (_sign_flip, 3),
    "noise": (_noise, 10),
    "backdoor": (_backdoor, 5),
}


def poison_for(settings: BehaviourSettings) -> Poison:
    make, usual = _EACH_ROUND.get(settings.kind, (_Pretrained(), 1))
    strength = settings.strength or usual
    return make if strength == 1 else lambda turn: turn.stretched(make(turn), strength)
