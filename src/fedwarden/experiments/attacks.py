"""The attacks that the experiments run, by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.experiments.collusion import alie, colluding, ipm, min_max
from fedwarden.experiments.insider import inside_thresholds
from fedwarden.experiments.simulation import Federation, Tamper


@dataclass(frozen=True)
class Attack:
    behaviour: BehaviourSettings
    tamper: Callable[[Federation, Sequence[int]], Tamper] | None = None
    """For attacks that see the other clients' updates."""


_behave = BehaviourSettings.model_validate

_BY_BEHAVIOUR = (
    "constant",
    "flip-all",
    "flip-some",
    "static",
    "clean-label",
    "constant:g=linear",
    "flip-all:g=linear",
    "flip-some:g=linear",
    "blended",
    "clean-label:g=linear",
    "sign-flip",
    "noise",
    "backdoor",
    "backdoor:strength=1",
    "flip-all:strength=1",
    "sleeper",
    "on-off",
    "blended:factor=10",
    "flip-all:factor=10",
    "flip-all:strength=1:factor=10",
)

ATTACKS = {
    **{text: Attack(_behave(text)) for text in _BY_BEHAVIOUR},
    "alie": Attack(_behave("honest"), partial(colluding, alie)),
    "ipm": Attack(_behave("honest"), partial(colluding, ipm)),
    "min-max": Attack(_behave("honest"), partial(colluding, min_max)),
    "min-max-sign": Attack(_behave("honest"), partial(colluding, partial(min_max, by_sign=True))),
    "insider": Attack(_behave("flip-all"), inside_thresholds),
    "uncut-insider": Attack(_behave("flip-all"), partial(inside_thresholds, uncut=True)),
}


def find_attack(name: str) -> Attack:
    """One of `ATTACKS`, or any behaviour in its text form."""
    return ATTACKS.get(name) or Attack(_behave(name))
