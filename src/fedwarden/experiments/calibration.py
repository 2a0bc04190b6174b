"""δ_u for the literal detector, which the paper leaves open."""

from pathlib import Path

import numpy as np

from fedwarden.experiments.jobs import run_jobs
from fedwarden.experiments.trial import Setting, Trial, run_trial
from fedwarden.warden_settings import WardenSettings

_TUNING_SEEDS = range(3)
_NEVER_REACHED = 1e6
_FALSE_ALARMS = 0.1


def literal_settings(delta: float) -> WardenSettings:
    return WardenSettings(literal_delta=delta, baselines={}, size_audit=False, size_cap=False)


def interval_means(suspicion: list[list[float | None]]) -> np.ndarray:
    """Each client's mean over each whole interval in which it was scored."""
    interval = WardenSettings().interval
    scored = np.array([[value for value in client if value is not None] for client in suspicion])
    whole = scored.shape[1] // interval
    return scored[:, : whole * interval].reshape(len(scored), whole, interval).mean(2)


def calibrate_literal(setting: Setting, folder: Path, workers: int | None) -> WardenSettings:
    """The literal detector with the δ_u that gives P_FA = 0.1 in clean runs of this setting."""
    clean, idle = setting.model_copy(update={"attackers": 0}), literal_settings(_NEVER_REACHED)
    trials = [
        Trial(setting=clean, attack=None, defence="Literal", seed=s, warden=idle) for s in _TUNING_SEEDS
    ]
    means = [interval_means(result["suspicion"]) for result in run_jobs(run_trial, trials, folder, workers)]
    return literal_settings(float(f"{np.quantile(means, 1 - _FALSE_ALARMS) * _NEVER_REACHED:.3g}"))
