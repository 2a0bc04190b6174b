"""An attack's name, read as what its clients do to their data, in training and to the finished update."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.experiments import collusion
from fedwarden.experiments.federations.chance import Rng
from fedwarden.experiments.federations.scenario import Scenario
from fedwarden.experiments.rules import Rule

Relabel = Callable[[np.ndarray, int, tuple[int, int], Rng], np.ndarray]
"""From labels, the number of classes and a source and target class, the false labels."""

_RELABELLED: dict[str, Relabel] = {
    "targeted": lambda y, classes, aim, rng: np.where(y == aim[0], aim[1], y),
    "next-label": lambda y, classes, aim, rng: (y + 1) % classes,
    "random-labels": lambda y, classes, aim, rng: rng.integers(classes, size=len(y)),
}
_CRAFTED: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "alie": collusion.alie,
    "small-alie": partial(collusion.alie, least_z=1.0),
    "ipm": collusion.ipm,
    "unscaled-ipm": lambda honest, attackers: -honest.mean(0),
    "min-max": collusion.min_max,
    "min-max-sign": partial(collusion.min_max, by_sign=True),
    "mimic": collusion.mimic,
}
_SEARCHED = {"optimal-alie": collusion.optimal_alie, "optimal-ipm": collusion.optimal_ipm}
_ALTERED: dict[str, Callable[[np.ndarray, np.ndarray, float], np.ndarray]] = {
    "boost": lambda update, sent, strength: 10 * strength * update,
    "offset": lambda update, sent, strength: update + 2 * strength * np.sqrt(np.mean(update**2)),
    "spike": lambda update, sent, strength: (
        update + 10 * strength * np.abs(update).max() * (np.arange(len(update)) % 300 == 7)
    ),
    "negate": lambda update, sent, strength: -2 * sent - update,
}
_NEED_CLASSES = ("flip-some", "clean-label", "backdoor", *_RELABELLED)


@dataclass(frozen=True)
class Attack:
    kind: str
    behaviour: BehaviourSettings
    relabel: Relabel | None
    craft: Callable[[np.ndarray, int], np.ndarray] | None
    alter: Callable[[np.ndarray, np.ndarray, float], np.ndarray] | None


def read_attack(text: str, against: Rule) -> Attack:
    """A behaviour in its text form, or one of the kinds above with a behaviour's options."""
    kind, _, options = text.partition(":")
    craft = partial(_SEARCHED[kind], rule=against) if kind in _SEARCHED else _CRAFTED.get(kind)
    known = _RELABELLED.get(kind), craft, _ALTERED.get(kind)
    behaviour = BehaviourSettings.model_validate(f"honest:{options}".rstrip(":") if any(known) else text)
    return Attack(kind, behaviour, *known)


def fits(text: str, scenario: Scenario) -> bool:
    """Whether the attack means anything on the scenario's data."""
    return scenario.data not in ("regression", "bowl") or text.partition(":")[0] not in _NEED_CLASSES
