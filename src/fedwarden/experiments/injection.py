"""`fedwarden bench injection`: the experiment of Shalom, Leshem and Bajwa, and their lemma."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedwarden.experiments.calibration import calibrate_literal, interval_means
from fedwarden.experiments.jobs import Result, run_jobs
from fedwarden.experiments.trial import Setting, Trial, run_trial
from fedwarden.strategies.judgement.voting import Votes

THRESHOLDS = (0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.25, 1.5, 2.0, 4.0)
"""Multiples of each detector's own threshold."""
_LEMMA_CASES = ((0.1, 0.9), (0.3, 0.7), (0.4, 0.6), (0.1, 0.45))
"""P_FA and P_D. The last breaks the lemma's condition."""
_LEMMA_INTERVALS, _LEMMA_RUNS = 400, 200


def run_injection(data: Path, seeds: Sequence[int], folder: Path, workers: int | None) -> Result:
    setting = Setting(data=data)
    literal = calibrate_literal(setting, folder, workers)
    arms = {
        "No detection": ("FedAvg", None),
        "Literal detector": ("Literal", literal),
        "Warden": ("Warden", None),
    }
    trials = [
        Trial(setting=setting, attack="blended", defence=defence, seed=seed, warden=warden)
        for seed in seeds
        for defence, warden in arms.values()
    ]
    results = run_jobs(run_trial, trials, folder, workers)
    return {
        "runs": len(seeds),
        "literal_delta": literal.literal_delta,
        "arms": {name: _summarise(results[place :: len(arms)]) for place, name in enumerate(arms)},
        "lemma": [lemma(*case, _LEMMA_INTERVALS, _LEMMA_RUNS) for case in _LEMMA_CASES],
    }


def _summarise(runs: Sequence[Result]) -> Result:
    errors = np.array([run["errors"] for run in runs])
    final = [run["error"] for run in runs]
    figures: Result = {
        "error": np.mean(final),
        "error_deviation": np.std(final),
        "error_by_round": dict(
            zip(("p10", "median", "p90"), np.quantile(errors, (0.1, 0.5, 0.9), 0).tolist(), strict=True)
        ),
    }
    if runs[0]["suspicion"][0]:
        means = np.array([interval_means(run["suspicion"]) for run in runs])
        excluded = np.array([run["excluded"] for run in runs])
        caught = excluded[:, -1].any(1)
        figures |= {
            "attackers_excluded": int(excluded[:, -1, -1].sum()),
            "honest_excluded": int(excluded[:, :-1, -1].sum()),
            "first_excluded_in": (excluded[caught, -1].argmax(1) + 1).tolist(),
            "by_threshold": [
                {"threshold": t, "p_fa": np.mean(means[:, :-1] > t), "p_d": np.mean(means[:, -1] > t)}
                for t in THRESHOLDS
            ],
        }
    return figures


def lemma(p_fa: float, p_d: float, intervals: int, runs: int) -> Result:
    """The share of simulated federations of five with all verdicts right from each interval on."""
    rng = np.random.default_rng(0)
    right = np.ones((runs, intervals), bool)
    for run in range(runs):
        for attacks in (False, False, False, False, True):
            votes = Votes()
            for interval, over in enumerate((rng.random(intervals) < (p_d if attacks else p_fa)).tolist()):
                votes.add_to_interval(2.0 * over, length=1)
                if votes.excluded != attacks:
                    right[run, interval] = False
    settled = np.logical_and.accumulate(right[:, ::-1], axis=1)[:, ::-1]
    return {"p_fa": p_fa, "p_d": p_d, "settled": settled.mean(0).round(3).tolist()}
