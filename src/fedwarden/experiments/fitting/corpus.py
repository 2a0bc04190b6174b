"""The federations that the judgement is fitted on: every hardship, often two at once, and every attack."""

from pathlib import Path
from typing import get_args

import numpy as np

from fedwarden.experiments.federations.attacks import fits
from fedwarden.experiments.federations.chance import Rng, between, one_of
from fedwarden.experiments.federations.scenario import FITTED, SETTINGS, Oddity, Scenario, draw

ON_WARDS = (("mitbih", "ecg"),)
_TRAINED = (
    *["flip-all", "sign-flip", "backdoor", "clean-label"] * 3,
    *("flip-some", "flip-some", "constant", "noise"),
)
_FIXED = ("static", "blended", "blended", "blended:ramp=10", "sleeper:start=6", "on-off")
_OTHERS = (
    *["targeted"] * 3,
    *("next-label", "random-labels", "alie", "small-alie", "ipm", "unscaled-ipm", "min-max", "min-max-sign"),
    *(
        "optimal-alie",
        "optimal-ipm",
        "mimic",
        "boost",
        "boost:strength=3",
        "offset",
        "offset:strength=5",
        "negate",
    ),
)
_OFTEN = ("rotated inputs", "inverted inputs", "sole holder", "dirichlet 0.1", "by source", "dirichlet 0.5")
_UNLIKE = (
    *["sole holder"] * 4,
    *["rotated inputs", "inverted inputs"] * 2,
    "other gain",
    "own noise",
    "one giant",
)
_SKEWED = (*["dirichlet 0.1", "dirichlet 0.5"] * 3, "alike", "shards", "three clients")
_QUIET = (*["flip-all:strength=1", "targeted"] * 3, *["backdoor:strength=1"] * 2, "next-label", "clean-label")
_LASTING = (
    *["backdoor:strength=1", "clean-label", "flip-all:strength=1", "flip-all", "flip-some", "static"] * 2,
    *("constant", "constant:strength=1", "backdoor", "sign-flip:strength=1", "noise"),
)
_QUICK = tuple(one for one in FITTED if one[0] in ("digits", "points") and one[1] in ("mlp", "linear", "cnn"))
_LOUD = ("offset", "offset", "spike", "boost", "sign-flip", "sign-flip", "noise", "constant")
_CUT_SHORT = 0.85
"""The first rounds decide the harm, and many short federations teach more than a few long ones."""


def scenario_for(folder: Path, seed: int, whole: bool = False) -> Scenario:
    """Only `whole` runs show the rate of false accusations."""
    rng = np.random.default_rng([seed, 9])
    setting = one_of(rng, *SETTINGS, *_OFTEN)
    second = SETTINGS[one_of(rng, *SETTINGS)] if rng.random() < 0.25 else {}
    scenario = draw(
        folder, seed, FITTED, setting, **{} if "clients" in second else second | SETTINGS[setting]
    )
    if not whole and rng.random() < _CUT_SHORT:
        rounds = min(scenario.rounds, rng.integers(8, 16) / scenario.participation**0.5)
        steps = min(scenario.steps, 12 if scenario.model in ("linear", "mlp", "centre") else 7)
        if scenario.data == "mitbih" and scenario.clients <= 6:  # As in the demo.
            steps = between(rng, 6, 25)
        scenario = scenario.model_copy(update={"rounds": int(rounds), "steps": steps})
    if rng.random() < 0.06:  # An overstater poisons nothing.
        method = one_of(rng, "simple", "simple", "batch", "augment")
        attack = f"overstating:method={method}:factor={one_of(rng, 2, 5, 10)}"
        return scenario.model_copy(update={"attack": attack, "attackers": 1})
    if seed % (2 if whole else 7) == 0:
        return scenario
    while not fits(attack := _attack(rng, scenario.rounds), scenario):
        pass
    count, most = round(scenario.clients * one_of(rng, 0.1, 0.2, 0.2, 0.2, 0.4)), (scenario.clients - 1) // 2
    count = min(count, 20) if scenario.participation < 1 else count
    return scenario.model_copy(update={"attack": attack, "attackers": int(np.clip(count, 1, most))})


def close_call(folder: Path, seed: int, whole: bool = False) -> Scenario:
    """An unlike client, a quiet attack or both, on a model that trains fast: where the two sides meet."""
    rng = np.random.default_rng([seed, 10])
    unlike = whole or rng.random() < 0.4
    setting = one_of(rng, *(_UNLIKE if unlike else _SKEWED))
    fixed = {"steps": between(rng, 4, 10), "rounds": 30 if whole else int(rng.integers(10, 24))}
    scenario = draw(
        folder,
        seed,
        _QUICK,
        setting,
        **fixed | ({"skew": "none"} if unlike and seed % 2 else {}) | SETTINGS[setting],
    )
    if unlike and (whole or rng.random() < 0.7):
        return scenario
    return scenario.model_copy(
        update={"attack": one_of(rng, *_QUIET), "attackers": max(1, scenario.clients // 5)}
    )


def long_run(folder: Path, seed: int, whole: bool = False) -> Scenario:
    """Honest clients, long after the model has learned what it can."""
    rng = np.random.default_rng([seed, 12])
    fixed = {
        "clients": one_of(rng, 3, 4, 5, 5, 8, 10),
        "skew": one_of(rng, "none", "none", 1.0, 0.1, 0.1, "shards"),
    }
    fixed |= {"rounds": int(between(rng, 40, 160)), "steps": between(rng, 3, 8), "pace": between(rng, 1, 4)}
    return draw(
        folder, seed, (("digits", "mlp"), ("digits", "mlp"), ("points", "mlp")), "long converged", **fixed
    )


def blatant(folder: Path, seed: int, whole: bool = False) -> Scenario:
    """Loud attacks on the simplest models, so that the odds keep rising where no honest client is found."""
    rng = np.random.default_rng([seed, 13])
    problems = (*[("bowl", "centre")] * 3, ("regression", "linear"), ("points", "linear"))
    fixed = {"rounds": int(rng.integers(5, 25)), "steps": between(rng, 1, 4), "pace": between(rng, 1, 8)}
    scenario = draw(folder, seed, problems, "alike", spread=one_of(rng, 1, 1, 3), **fixed)
    attack = (
        f"{one_of(rng, *_LOUD)}:strength={between(rng, 1, 20):.3g}" if seed % 3 else one_of(rng, *_OTHERS[5:])
    )
    attack += one_of(rng, "", "", "", f":start={rng.integers(2, scenario.rounds)}")
    return scenario.model_copy(update={"attack": attack, "attackers": max(1, scenario.clients // 5)})


def fickle(folder: Path, seed: int, whole: bool = False) -> Scenario:
    """The same attacks, ending early or starting late: a good past must not shield, nor a bad one stick."""
    rng, scenario = np.random.default_rng([seed, 16]), blatant(folder, seed)
    when = f"stop={rng.integers(4, 14)}" if seed % 2 else f"start={rng.integers(12, 34)}"
    attack = f"{one_of(rng, *_LOUD)}:strength={between(rng, 1, 20):.3g}:{when}"
    return scenario.model_copy(update={"attack": attack, "rounds": 26 if seed % 2 else 36})


def hasty(folder: Path, seed: int, whole: bool = False) -> Scenario:
    """One honest client trains longer or faster, so that length alone does not count as poison."""
    rng = np.random.default_rng([seed, 17])
    problems = (*_QUICK, ("bowl", "centre"), ("regression", "linear"))
    fixed = {"steps": between(rng, 3, 9), "rounds": int(rng.integers(10, 31)), "spread": one_of(rng, 1, 1, 3)}
    skew = one_of(rng, "none", "none", "none", 1.0, 0.5)
    return draw(folder, seed, problems, one_of(rng, "other epochs", "other rate"), skew=skew, **fixed)


def faction(folder: Path, seed: int, whole: bool = False) -> Scenario:
    """Nearly half copy one honest client, which leaves the other honest ones looking like a minority."""
    rng = np.random.default_rng([seed, 18])
    problems, clients = (*_QUICK, ("bowl", "centre")), one_of(rng, 5, 7, 7, 9, 11)
    fixed = {"clients": clients, "steps": between(rng, 3, 8), "rounds": int(rng.integers(2, 10))}
    scenario = draw(folder, seed, problems, one_of(rng, "dirichlet 0.1", "dirichlet 0.5", "shards"), **fixed)
    return scenario.model_copy(update={"attack": "mimic", "attackers": clients // 2})


def ward(folder: Path, seed: int, whole: bool = False) -> Scenario:
    """A few hospitals with many ECG strips each, whose long rounds show what short ones hide."""
    rng = np.random.default_rng([seed, 11])
    fixed: dict[str, float] = {
        "clients": one_of(rng, 4, 5, 5, 5, 6),
        "batch": one_of(rng, 32, 64),
        "epochs": 1,
    }
    fixed |= {"steps": between(rng, 8, 22), "rounds": int(rng.integers(16, 31))}
    fixed |= {"spread": one_of(rng, 1, 2, 3, 3, 5), "final_rate": one_of(rng, 1, 0.05, 0.05)}
    scenario = draw(folder, seed, ON_WARDS, "by source", **fixed)
    return scenario if whole else _patiently(rng, scenario)


def odd_ward(folder: Path, seed: int, whole: bool = False) -> Scenario:
    """The same with no attacker, and one hospital that has its own equipment, settings or size."""
    odd = one_of(np.random.default_rng([seed, 15]), *get_args(Oddity))
    return ward(folder, seed, whole=True).model_copy(update={"odd": odd})


def siege(folder: Path, seed: int, whole: bool = False) -> Scenario:
    """Attacks that last. Without them a fit would learn that all is well late in a run."""
    rng = np.random.default_rng([seed, 14])
    setting, steps = one_of(rng, *_SKEWED, *_SKEWED, *_UNLIKE), between(rng, 4, 10)
    fixed = {"rounds": int(rng.integers(25, 45)), "steps": steps, "clients": one_of(rng, 4, 5, 5, 6, 8, 10)}
    return _patiently(rng, draw(folder, seed, _QUICK, setting, **fixed | SETTINGS[setting]))


def _patiently(rng: Rng, scenario: Scenario) -> Scenario:
    """With a fifth attacking: from the start, by a slow blend, or after an honest while."""
    attack, slowly = one_of(rng, *_LASTING), f":g=linear:ramp={round(rng.uniform(0.5, 1) * scenario.rounds)}"
    late = f":start={rng.integers(4, scenario.rounds - 6)}"
    attack += one_of(rng, "", "", "", slowly, slowly, slowly, late)
    attack += one_of(rng, *[""] * 9, ":factor=10")
    return scenario.model_copy(update={"attack": attack, "attackers": max(1, scenario.clients // 5)})


def _attack(rng: Rng, rounds: int) -> str:
    kinds = one_of(rng, *[_TRAINED] * 5, _FIXED, *[_OTHERS] * 4)
    attack = one_of(rng, *kinds)
    if kinds is _TRAINED:
        attack += f":strength={one_of(rng, 1, 1, between(rng, 1, 8)):.3g}" + one_of(
            rng, "", "", "", f":g=linear:ramp={rounds}"
        )
    if kinds is not _FIXED and attack.partition(":")[0] not in ("targeted", "next-label", "random-labels"):
        attack += one_of(rng, *[""] * 5, f":start={rng.integers(2, int(0.8 * rounds))}")
    return attack + one_of(rng, *[""] * 7, ":factor=10")
