"""`fedwarden bench federations`: which federations are played, and the tables that are made of them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice, product
from pathlib import Path
from typing import Any

import numpy as np

from fedwarden.experiments.federations.attacks import fits
from fedwarden.experiments.federations.scenario import SETTINGS, Problems, Scenario, draw
from fedwarden.experiments.federations.trial import Trial
from fedwarden.experiments.jobs import Result

ATTACKS = (
    *(
        f"{kind}{strength}"
        for kind in ("flip-all", "sign-flip", "backdoor")
        for strength in ("", ":strength=1")
    ),
    *("constant", "flip-some", "targeted", "clean-label", "noise", "static", "blended", "sleeper", "on-off"),
    *("flip-all:g=linear", "flip-all:strength=1:factor=10", "next-label"),
    *("alie", "ipm", "min-max", "min-max-sign", "optimal-alie", "optimal-ipm", "mimic"),
)
RIVALS = ("FedAvg", "FedTrimmedAvg", "MultiKrum", "FLAME", "ARC+NNM+TrMean", "ARC+CAF")

Play = Callable[[Sequence[Trial]], list[Result]]
Row = dict[str, Any]


def clean(folder: Path, problems: Problems, first_seed: int, each: int) -> list[Scenario]:
    """`each` federations in every setting."""
    plan = product(range(each), SETTINGS)
    return [draw(folder, seed, problems, setting) for seed, (_, setting) in enumerate(plan, first_seed)]


def attacked(folder: Path, problems: Problems, first_seed: int, each: int) -> list[Scenario]:
    """`each` federations in every setting, with a fifth attacking. The attacks take turns."""

    def endless() -> Iterator[Scenario]:
        seeds, settings = count(first_seed), list(SETTINGS)
        for turn in count():
            attack, setting = ATTACKS[turn % len(ATTACKS)], settings[turn % len(settings)]
            drawn = (draw(folder, seed, problems, setting) for seed in seeds)
            scenario = next(one for one in drawn if fits(attack, one))
            yield scenario.model_copy(update={"attack": attack, "attackers": max(1, scenario.clients // 5)})

    return list(islice(endless(), each * len(SETTINGS)))


def measure(
    scenarios: Sequence[Scenario], defence: str, play: Play, without: Sequence[str] = ()
) -> list[Row]:
    """Each run, set against FedAvg on the same batches with the attackers away."""
    away = [Trial(scenario=one.model_copy(update={"attack": None}), defence="FedAvg") for one in scenarios]
    runs = play([Trial(scenario=one, defence=defence, without=tuple(without)) for one in scenarios])
    return [_compare(*three) for three in zip(scenarios, runs, play(away), strict=True)]


def _compare(scenario: Scenario, run: Result, away: Result) -> Row:
    honest, kind = scenario.clients - scenario.attackers, (scenario.attack or "").partition(":")[0]
    lost = np.subtract(run["errors"], away["errors"])
    row: Row = {"seed": scenario.seed, "setting": scenario.setting, "attack": scenario.attack}
    row |= {
        "problem": f"{scenario.data}, {scenario.model}",
        "lost": lost[0],
        "own": lost[1:].max(),
        "first": lost[1],
    }
    row |= {
        name: sum(client < honest for client in run[name])
        for name in ("seen", "excluded", "flagged", "unusual")
    }
    row |= {"attackers": len(run["seen"]) - row["seen"], "caught": len(run["excluded"]) - row["excluded"]}
    if kind in run["successes"]:
        row["gain"] = run["successes"][kind] - away["successes"][kind]
    return row


def summarise(rows: Sequence[Row], by: str) -> dict[str, Row]:
    """Means of the losses and sums of the counts, for each value of `by` and over all."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[by]].append(row)
    return {name: _total(group) for name, group in {**groups, "all": rows}.items()}


def _total(rows: Sequence[Row]) -> Row:
    counts = ("seen", "excluded", "flagged", "unusual", "attackers", "caught")
    total: Row = {"runs": len(rows)} | {name: sum(row[name] for row in rows) for name in counts}
    for name in ("lost", "own", "first", "gain"):
        if values := [row[name] for row in rows if name in row]:
            total |= {name: float(np.mean(values)), f"most {name}": float(max(values))}
    return total


def worst_cases(rows: Sequence[Row]) -> Row:
    """A defence in one line. A worst case is the highest mean of a setting, or of an attack."""
    attacks, honest = ([row for row in rows if bool(row["attack"]) == side] for side in (True, False))
    settings, kinds = summarise(attacks, "setting"), summarise(attacks, "attack")
    line = {
        "lost": kinds["all"]["lost"],
        "worst setting": max(one["lost"] for one in settings.values()),
        "worst attack": max(one["lost"] for one in kinds.values()),
        "worst gain": max(one.get("gain", 0.0) for one in kinds.values()),
        "caught": kinds["all"]["caught"],
        "excluded": sum(row["excluded"] for row in rows),
    }
    return line | ({"lost with no attacker": _total(honest)["lost"]} if honest else {})
