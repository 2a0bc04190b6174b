"""The judgement's whole fit: play by chance, fit, play by that fit, fit again, and set the bars."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedwarden.experiments.federations.scenario import FITTED, Scenario
from fedwarden.experiments.fitting.corpus import (
    ON_WARDS,
    blatant,
    close_call,
    faction,
    fickle,
    hasty,
    long_run,
    odd_ward,
    scenario_for,
    siege,
    ward,
)
from fedwarden.experiments.fitting.judgement import RATES, Played, fit_odds, set_bars
from fedwarden.experiments.fitting.recording import Recording, record
from fedwarden.experiments.fitting.trees import write_fitted
from fedwarden.experiments.jobs import Result, code_digest, run_jobs
from fedwarden.state_file import load_state, save_state
from fedwarden.strategies.judgement.odds import FITTED as SHIPPED
from fedwarden.strategies.judgement.odds import Bars
from fedwarden.strategies.judgement.panel import Panel
from fedwarden.strategies.updates import Updates
from fedwarden.warden_settings import WardenSettings

STAGES = {
    "by chance": [(ward, 60_000, 200), (siege, 110_000, 300), (scenario_for, 10_000, 2200)],
    "by the first fit": [
        (ward, 61_000, 260),
        (odd_ward, 62_000, 40),
        (siege, 111_000, 400),
        (close_call, 50_000, 800),
        (long_run, 80_000, 150),
        (blatant, 100_000, 400),
        (fickle, 120_000, 200),
        (hasty, 130_000, 250),
        (faction, 140_000, 120),
    ],
    "for the bars": [(scenario_for, 40_000, 200), (close_call, 70_000, 200), (long_run, 90_000, 40)],
}
"""What draws the federations, the first seed and their number."""
_UNFITTED = {"bars": asdict(Bars(-4, 0, 99, 4, 1000)), "start": 0, "trees": [[0]]}


def rebuild(data: Path, out: Path, scale: float, workers: int | None) -> Path:
    """`scale` multiplies the number of federations. Returns the file that it wrote."""
    readings, folder = _readings(), out / f"{code_digest()}-{scale:g}"

    def play(stage: str, fitted: Mapping[str, Any], whole: bool = False) -> Played:
        scenarios = [
            draw(data, seed, whole)
            for draw, first, count in STAGES[stage]
            for seed in range(first, first + round(scale * count))
        ]
        kept = run_jobs(partial(_record, fitted, folder), scenarios, folder, workers)
        recordings = (Recording(**load_state(folder / one["file"])) for one in kept)
        return list(zip(scenarios, recordings, strict=True))

    first = play("by chance", _UNFITTED | {"readings": readings})
    trained, spared = ([one for one in first if (one[0].seed % 5 == 0) == side] for side in (False, True))
    fitted = fit_odds(trained, readings)
    fitted |= {"bars": set_bars(fitted, spared), "provenance": {}}
    for_bars = play("for the bars", fitted, whole=True)
    fitted = fit_odds([*first, *play("by the first fit", fitted)], readings)
    write_fitted(path := out / SHIPPED.name, with_provenance(fitted, set_bars(fitted, for_bars), scale))
    return path


def with_provenance(fitted: Mapping[str, Any], bars: Mapping[str, float], scale: float) -> dict[str, Any]:
    provenance = {
        "command": f"fedwarden bench fit judgement --scale {scale:g}",
        "problems": sorted({", ".join(problem) for problem in (*FITTED, *ON_WARDS)}),
        "seeds": {
            stage: [[draw.__name__, first, round(scale * count)] for draw, first, count in parts]
            for stage, parts in STAGES.items()
        },
        "bars set for": RATES,
    }
    return {"provenance": provenance, "bars": bars, **fitted}


def _record(fitted: Mapping[str, Any], folder: Path, scenario: Scenario) -> Result:
    save_state(folder / (name := f"{scenario.seed}.zip"), asdict(record(scenario, fitted)))
    return {"file": name}


def _readings() -> list[str]:
    """The names of all that the detectors read, found by showing them a round."""
    rng = np.random.default_rng(0)
    base, *models = ({"first": rng.normal(size=(4, 5)), "last": rng.normal(size=(3, 4))} for _ in range(4))
    updates = Updates(1, range(3), np.ones(3), np.ones(3, bool), base, models, seed=0)
    _, hearing = Panel(WardenSettings(), (), has_server_data=False).hear(updates)
    return [f"{name}.{key}" for name, evidence in hearing.evidence[0].items() for key in evidence.readings]
