"""Fit the odds that a client poisons, and set the bars on them from honest clients of other federations."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from fedwarden.experiments.federations.scenario import Scenario
from fedwarden.experiments.fitting.recording import HONEST, POISON, UNCLEAR, Recording
from fedwarden.experiments.fitting.trees import as_text_form
from fedwarden.strategies.judgement.history import input_names
from fedwarden.strategies.judgement.odds import Bars, Odds
from fedwarden.strategies.judgement.voting import Votes
from fedwarden.warden_settings import WardenSettings

Played = Sequence[tuple[Scenario, Recording]]

RATES = {
    "honest clients ever excluded": 0.003,
    "unlike clients ever excluded": 0.03,
    "honest updates bounded by the odds": 0.03,
    "honest updates bounded by length": 0.01,
    "unlike clients ever held back": 0.01,
}
"""What the bars are set for. Unlike clients have other inputs or settings, or a class of their own."""
_TREES, _DEPTH = 200, 6
_ECG = 3
"""A federation on the kind of network that hospitals train is slow to play, so each counts this often."""
_RISING = (
    "median-du.length",
    "median-du.distance",
    "median-du.peak",
    "opposition.backwards",
    "opposition.undoing",
    "novelty.gaining_pattern",
)
"""More of these never makes a client less suspect, which keeps the trees sensible beyond what they saw."""


def fit_odds(played: Played, readings: Sequence[str]) -> dict[str, Any]:
    names, parts = input_names(readings), []
    for scenario, recording in played:
        weights = _importance(scenario, recording)
        # Ordinary honest rows are many and alike, so a share of them stands for the rest.
        kept = np.random.default_rng(scenario.seed).random(len(weights)) < 2 * weights
        parts.append((recording.inputs[kept], recording.kinds[kept], weights[kept].clip(0.5)))
    inputs, kinds, weights = map(np.concatenate, zip(*parts, strict=True))
    model = HistGradientBoostingClassifier(
        max_iter=_TREES,
        max_depth=_DEPTH,
        learning_rate=0.12,
        min_samples_leaf=60,
        l2_regularization=10,
        max_features=0.15,
        max_bins=31,
        monotonic_cst=[int(name.startswith(_RISING)) for name in names],
        early_stopping=False,
        random_state=0,
    ).fit(inputs, kinds == POISON, weights)
    return {"readings": list(readings), **as_text_form(model, names)}


def _unlike(scenario: Scenario, recording: Recording) -> np.ndarray:
    return (recording.clients == 0) & bool(scenario.odd or scenario.skew == "sole")


def _importance(scenario: Scenario, recording: Recording) -> np.ndarray:
    """Each federation counts about alike, and an attack's first rounds the most: they decide the harm."""
    honest, poison = recording.kinds == HONEST, recording.kinds == POISON
    weights = np.where(poison, 1 + 4 / recording.ages, 1 + 1 / recording.ages)
    weights[honest] *= max(40, scenario.rounds) / max(100, honest.sum())
    weights[poison] *= 15 / max(25, poison.sum())
    weights[_unlike(scenario, recording) & honest] = 30 / max(30, scenario.rounds)
    return weights * (recording.kinds != UNCLEAR) * (_ECG if scenario.model == "ecg" else 1)


def set_bars(fitted: Mapping[str, Any], played: Played) -> dict[str, float]:
    """`played` must have had no part in the fit."""
    odds = Odds({**fitted, "bars": asdict(Bars(0, 0, 0, 0, 0))})
    values, lengths, accusing, peaks, unlike = [], [], [], [], []
    for scenario, recording in played:
        found = odds.trees(recording.inputs)
        for client in set(recording.clients) - set(recording.clients[recording.kinds != HONEST]):
            rows = recording.clients == client
            values.append(found[rows][:30])
            lengths.append(recording.lengths[rows][:30])
            accusing.append(_excluded_up_to(found[rows]))
            peaks.append(np.minimum(recording.peaks, recording.lengths)[rows].max())
            unlike.append(_unlike(scenario, recording)[rows][0])
    ever, ever_unlike, by_odds, by_length, held = (1 - rate for rate in RATES.values())
    bars = Bars(
        usual=np.median(np.concatenate(values)),
        bound=np.quantile(np.concatenate(values) + np.log(np.concatenate(lengths)), by_odds),
        accuse=max(np.quantile(accusing, ever), np.quantile(np.compress(unlike, accusing), ever_unlike)),
        longest=np.quantile(np.concatenate(lengths), by_length),
        gross=np.quantile(np.compress(unlike, peaks), held),
    )
    return {name: round(float(value), 2) for name, value in asdict(bars).items()}


def _excluded_up_to(odds: np.ndarray) -> float:
    """The highest bar at which these odds, round by round, would get a client excluded."""
    low, high, interval = -20.0, float(odds.max()), WardenSettings().interval
    while high - low > 0.05:
        bar, votes = (low + high) / 2, Votes()
        for value in odds.tolist():
            votes.add_to_interval(1 + value - bar, interval)
            votes.add_to_window(value > bar)
            if votes.excluded:
                break
        low, high = (bar, high) if votes.excluded else (low, bar)
    return low
