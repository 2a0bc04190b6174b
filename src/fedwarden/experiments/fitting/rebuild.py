"""The judgement's fit from start to end: play by chance, fit, play by that fit, fit again, and set the bars."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedwarden.experiments.federations.scenario import FITTED, Scenario
from fedwarden.experiments.fitting.corpus import scenario_for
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

STAGES = {"by chance": (10_000, 2400), "by the first fit": (20_000, 1200), "for the bars": (30_000, 400)}
"""The first seed and the number of federations."""
_UNFITTED = {"bars": asdict(Bars(-4, 0, 99, 4, 1000)), "start": 0, "trees": [[0]]}


def rebuild(data: Path, out: Path, scale: float, workers: int | None) -> Path:
    """`scale` multiplies the number of federations. Returns the file that it wrote."""
    readings = _readings()
    seeds = {name: range(first, first + round(scale * count)) for name, (first, count) in STAGES.items()}

    def play(stage: str, fitted: Mapping[str, Any], whole: bool = False) -> Played:
        scenarios = [scenario_for(data, seed, whole) for seed in seeds[stage]]
        folder = out / "recordings" / f"{code_digest()}-{scale:g}"
        kept = run_jobs(partial(_record, fitted, folder), scenarios, folder, workers)
        return [
            (one, Recording(**load_state(folder / k["file"]))) for one, k in zip(scenarios, kept, strict=True)
        ]

    first = play("by chance", _UNFITTED | {"readings": readings})
    trained, spared = ([one for one in first if (one[0].seed % 5 == 0) == side] for side in (False, True))
    fitted = fit_odds(trained, readings)
    fitted |= {"bars": set_bars(fitted, spared), "provenance": {}}
    fitted |= fit_odds([*first, *play("by the first fit", fitted)], readings)
    fitted["bars"] = set_bars(fitted, play("for the bars", fitted, whole=True))
    provenance = {
        "command": f"fedwarden bench fit --scale {scale:g}",
        "code": code_digest(),
        "problems": sorted({", ".join(problem) for problem in FITTED}),
        "seeds": {name: [used[0], used[-1]] for name, used in seeds.items()},
        "bars set for": RATES,
    }
    write_fitted(
        path := out / SHIPPED.name, {"provenance": None, "bars": None} | fitted | {"provenance": provenance}
    )
    return path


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
