"""From recorded cases to the reader: the comparison's prior, two sums of trees, and the bar."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from fedwarden.experiments.audit_fit.cases import Series
from fedwarden.experiments.audit_fit.recording import TRUTHS, Table, profiles_of, record_series, tabulate
from fedwarden.experiments.federations.scenario import FITTED as PROBLEMS
from fedwarden.experiments.fitting.trees import as_text_form, write_fitted
from fedwarden.experiments.jobs import Result
from fedwarden.strategies.detectors.size_audit.comparison import CONTEXT
from fedwarden.strategies.detectors.size_audit.reader import FITTED, tail, with_settings

SEEDS: dict[Series, tuple[int, int]] = {
    "any": (500_000, 1040),
    "few": (600_000, 1000),
    "many": (700_000, 280),
    "hospitals": (800_000, 300),
    "calm": (900_000, 420),
}
FALSE_FLAGS = {"honest": 0.004, "odd": 0.03}
"""The bar is the lowest at which no more of these clients are ever flagged in a run."""

_TREES: dict[str, Any] = {"min_samples_leaf": 40, "l2_regularization": 5, "max_bins": 63}
_GUILT = _TREES | {"max_iter": 140, "max_depth": 4, "learning_rate": 0.15, "max_features": 0.6}
_SIZE = _TREES | {"max_iter": 30, "max_depth": 3, "learning_rate": 0.3, "loss": "quantile", "quantile": 0.4}
_ALWAYS = {"early_stopping": False, "random_state": 0}
_FOLDS = 3
_EVERY = 3
"""One round in so many is kept, since neighbours say the same. For ordinary honest clients it is squared."""


def rebuild(data: Path, out: Path, scale: float, workers: int | None) -> Path:
    """`scale` multiplies the number of federations. Returns the file that it wrote."""
    write(out / FITTED.name, fit(record_series(data, SEEDS, out, scale, workers)), scale)
    return out / FITTED.name


def write(path: Path, fitted: dict[str, Any], scale: float) -> None:
    provenance = {
        "command": f"fedwarden bench fit size-audit --scale {scale:g}",
        "problems": sorted({", ".join(problem) for problem in PROBLEMS}),
        "first seed and federations": {name: [first, round(scale * n)] for name, (first, n) in SEEDS.items()},
        "ever flagged in a run, at most": FALSE_FLAGS,
    }
    write_fitted(path, {"provenance": provenance} | fitted)


def fit(recordings: Sequence[Result]) -> dict[str, Any]:
    prior = _prior(recordings)
    table = tabulate(recordings, prior)
    told, fixed = (np.array([one[key] for one in recordings]) for key in ("same_training", "fixed_steps"))
    told, fixed, case = told[table["case"]], fixed[table["case"]], table["case"]
    compared = {name: column for name, column in table.items() if name not in TRUTHS}
    names = list(with_settings(compared, False, False))

    def inputs(rows: np.ndarray, said: np.ndarray | bool) -> np.ndarray:
        columns = with_settings(compared, told & said, fixed & said).values()
        return np.column_stack([column[rows] for column in columns]).astype(float)

    # What is true of the training is said in half of the rows only, as by users who leave the defaults.
    at_random = np.random.default_rng(0).random(len(case)) < 0.5
    liar, turn = table["factor"] > 1, table["view"] + table["client"]
    kept = table["invented"] | (turn % np.where(liar | table["odd"], _EVERY, _EVERY**2) == 0)
    # A false flag costs more than a miss, and a mild lie that is backed up leaves little to learn from.
    mild = (table["factor"] <= 3) & (table["kind"] != "simple")
    weights = 7 * table["weight"] * np.where(liar, np.where(mild, 0.5, 1), 2 + table["odd"])

    rising = [int(name in ("too_short", "too_small", "unexcused", "likeness")) for name in names]

    def guilt(rows: np.ndarray) -> HistGradientBoostingClassifier:
        return HistGradientBoostingClassifier(**_GUILT, **_ALWAYS, monotonic_cst=rising).fit(
            inputs(rows, at_random), liar[rows], weights[rows]
        )

    by_default, when_told = np.zeros((2, len(case)))
    folds = np.random.default_rng(0).integers(_FOLDS, size=len(recordings))[case]
    for fold in range(_FOLDS):
        model, rows = guilt(kept & (folds != fold)), folds == fold
        for log_odds, said in ((by_default, False), (when_told, True)):
            log_odds[rows] = model.decision_function(inputs(rows, said))
    honest, as_told = table["kind"] == "honest", with_settings(compared, told, fixed)
    knee = float(np.quantile(as_told["unexcused"][honest], 0.999))
    when_told += tail(as_told, knee)
    usual = float(np.median(by_default[honest]))
    bar = max(_bar(table, by_default, honest, usual), _bar(table, when_told, honest & told, usual))

    size = HistGradientBoostingRegressor(**_SIZE, **_ALWAYS)
    size.fit(inputs(kept & liar, at_random), table["true_size"][kept & liar], weights[kept & liar])
    trees = {"size": as_text_form(size, names)} | as_text_form(guilt(kept), names)
    return {"usual": round(usual, 3), "bar": round(bar, 3), "knee": round(knee, 3), "prior": prior, **trees}


def _bar(table: Table, log_odds: np.ndarray, counted: np.ndarray, usual: float) -> float:
    """From the highest that each client's running mean ever gets, as `SizeAudit` keeps it."""
    _, first, who = np.unique(np.column_stack([table["case"], table["client"]])[counted], True, True, axis=0)
    log_odds, views, rounds = log_odds[counted], table["view"][counted], table["rounds"][counted]
    mean, highest = np.full((2, len(first)), usual)
    for view in range(views.max() + 1):
        rows = views == view
        mean[who[rows]] += (log_odds[rows] - mean[who[rows]]) / rounds[rows]
        highest = np.maximum(highest, mean)
    groups = {"honest": highest, "odd": highest[table["odd"][counted][first]]}
    return max(float(np.quantile(groups[name], 1 - rate)) for name, rate in FALSE_FLAGS.items())


def _prior(recordings: Sequence[Result]) -> dict[str, Any]:
    """How each mark goes with log size among honest clients that train alike for whole epochs."""
    slopes, scatters, contexts = [], [], []
    for one in recordings:
        if one["views"] and one["same_training"] and not one["fixed_steps"]:
            profiles = profiles_of(one["views"][:9][-1])
            honest = np.flatnonzero(np.array(one["kind"])[profiles.clients] == "honest")
            sizes, marks = profiles.sizes[honest], profiles.marks[honest]
            if len(honest) >= 5 and sizes.std() > 0.3:
                line, squares, *_ = np.polyfit(sizes, marks, 1, full=True)
                slopes.append(line[0])
                scatters.append(np.sqrt(squares / (len(honest) - 2)))
                contexts.append([1, *np.median(marks, axis=0)[CONTEXT]])
    tamed = np.clip(slopes, *np.quantile(slopes, [0.03, 0.97], axis=0))
    slope = np.linalg.lstsq(contexts, tamed)[0]
    prior = {
        "slope": slope.T,
        "slope_deviation": (tamed - contexts @ slope).std(axis=0).clip(0.01),
        "scatter": np.quantile(scatters, 0.2, axis=0).clip(0.01),
    }
    return {name: values.round(3).tolist() for name, values in prior.items()}
