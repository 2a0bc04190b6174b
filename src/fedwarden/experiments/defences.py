"""`fedwarden bench defences`: every attack against every defence on MIT-BIH, and clean federations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.experiments.attacks import ATTACKS
from fedwarden.experiments.calibration import calibrate_literal
from fedwarden.experiments.jobs import Result, run_jobs
from fedwarden.experiments.rivals import DEFENCES, admits
from fedwarden.experiments.trial import Setting, Trial, run_trial
from fedwarden.warden_settings import WardenSettings

NO_ATTACK = "none"
_FEW_ATTACKS = ("blended", "flip-all", "alie", "ipm", "sleeper")
_FEW_DEFENCES = ("FedAvg", "FedMedian", "MultiKrum", "Bulyan", "Warden")


@dataclass(frozen=True)
class Cell:
    """One figure of a table: an attack against a defence, over seeds."""

    row: str
    column: str
    setting: Setting
    attack: str
    defence: str
    warden: WardenSettings | None = None

    def trials(self, seed: int) -> tuple[Trial, Trial]:
        """The run itself, and FedAvg on the same batches with the attackers away."""
        clean = self.attack == NO_ATTACK
        setting = self.setting.model_copy(update={"attackers": 0}) if clean else self.setting
        attack = None if clean else self.attack
        return (
            Trial(setting=setting, attack=attack, defence=self.defence, seed=seed, warden=self.warden),
            Trial(setting=setting, attack=None, defence="FedAvg", seed=seed),
        )


def _grid(
    setting: Setting, attacks: Sequence[str], defences: Sequence[str], literal: WardenSettings | None = None
) -> list[Cell]:
    return [
        Cell(attack, defence, setting, attack, defence, literal if defence == "Literal" else None)
        for attack in attacks
        for defence in defences
        if admits(defence, setting.clients, setting.attackers)
    ]


def _clean(data: Path) -> list[Cell]:
    settings = {
        "sizes spread threefold": Setting(data=data, spread=3),
        "sizes spread tenfold": Setting(data=data, spread=10),
        "one paced hospital": Setting(data=data, paced=True),
        "ten hospitals": Setting(data=data, spread=3, clients=10),
    }
    return [Cell(row, "Warden", setting, NO_ATTACK, "Warden") for row, setting in settings.items()]


def plan(
    table: str,
    data: Path,
    folder: Path,
    workers: int | None,
    only: Sequence[str] = (),
    rows: Sequence[str] = (),
) -> list[Cell]:
    """A table's cells, with `only` those defences and those `rows` where any are named."""
    if unknown := sorted(set(only) - set(DEFENCES)):
        raise FedwardenError(f"there is no defence {unknown[0]!r}; choose from {', '.join(DEFENCES)}")
    wanted = only or DEFENCES
    headline = Setting(data=data, spread=3)
    cifar = Setting(data=data, task="cifar10-small", rounds=20, clients=20, attackers=4, dirichlet=0.5)
    tables: dict[str, Callable[[], list[Cell]]] = {
        "headline": lambda: _grid(
            headline,
            [NO_ATTACK, *ATTACKS],
            DEFENCES,
            calibrate_literal(headline, folder, workers) if "Literal" in wanted else None,
        ),
        "two-of-five": lambda: _grid(Setting(data=data, spread=3, attackers=2), _FEW_ATTACKS, _FEW_DEFENCES),
        "four-of-ten": lambda: _grid(
            Setting(data=data, spread=3, clients=10, attackers=4), _FEW_ATTACKS, _FEW_DEFENCES
        ),
        "cifar10": lambda: _grid(cifar, _FEW_ATTACKS, _FEW_DEFENCES),
        "clean": lambda: _clean(data),
    }
    cells = [cell for cell in tables[table]() if cell.defence in wanted]
    if not cells:
        raise FedwardenError(f"the {table} table has no column for {' or '.join(only)}")
    if unknown := sorted(set(rows) - set(known := dict.fromkeys(cell.row for cell in cells))):
        raise FedwardenError(f"the {table} table has no row {unknown[0]!r}; choose from {', '.join(known)}")
    return [cell for cell in cells if cell.row in (rows or known)]


def measure(cells: Sequence[Cell], seeds: Sequence[int], folder: Path, workers: int | None) -> list[Result]:
    trials = [trial for seed in seeds for cell in cells for trial in cell.trials(seed)]
    results = iter(run_jobs(run_trial, trials, folder, workers))
    by_seed = [[(next(results), next(results)) for _ in cells] for _ in seeds]
    return [_summarise(cell, pairs) for cell, *pairs in zip(cells, *by_seed, strict=True)]


def _summarise(cell: Cell, pairs: list[tuple[Result, Result]]) -> Result:
    """Figures in points of percentage, as means over seeds."""
    excess = [100 * (run["error"] - absent["error"]) for run, absent in pairs]
    figures: Result = {
        "row": cell.row,
        "column": cell.column,
        "error": 100 * np.mean([run["error"] for run, _ in pairs]),
        "excess": np.mean(excess),
        "excess_by_seed": excess,
    }
    if kind := next((k for k in ("backdoor", "clean-label") if cell.attack.startswith(k)), None):
        figures["backdoor"] = 100 * np.mean(
            [run["success"][kind] - clean["success"][kind] for run, clean in pairs]
        )
    if cell.defence in ("Warden", "Literal"):
        honest = cell.setting.clients - (0 if cell.attack == NO_ATTACK else cell.setting.attackers)
        attackers = [client for run, _ in pairs for client in run["excluded"][honest:]]
        figures |= {
            "honest": honest * len(pairs),
            "honest_excluded": sum(client[-1] for run, _ in pairs for client in run["excluded"][:honest]),
            "attackers": len(attackers),
            "attackers_excluded": sum(client[-1] for client in attackers),
            "first_excluded_in": [client.index(True) + 1 for client in attackers if any(client)],
        }
        if cell.defence == "Warden":
            figures["honest_ever_flagged"] = sum(one < honest for run, _ in pairs for one in run["flagged"])
    return figures
