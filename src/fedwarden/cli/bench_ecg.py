"""`fedwarden bench ecg`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedwarden.cli.bench_output import FirstSeed, Out, Workers, print_table
from fedwarden.errors import FedwardenError

if TYPE_CHECKING:
    from fedwarden.figures import Figures
    from fedwarden.tasks.base import Task

Folder = Annotated[Path | None, typer.Option(exists=True, file_okay=False, resolve_path=True)]


def ecg(
    data: Folder = None,
    sites: Folder = None,
    task: Annotated[str, typer.Option(help="An ECG task.")] = "ecg",
    diagnoses: Annotated[
        str, typer.Option(help="Those in the mean AUROC, with commas.", show_default="all")
    ] = "",
    compare: Annotated[
        bool, typer.Option("--compare", help="Also train pooled, alone and fine-tuned.")
    ] = False,
    guests: Annotated[list[str] | None, typer.Option("--client", help="One more client's behaviour.")] = None,
    strategy: str = "fedavg",
    rounds: Annotated[int, typer.Option(min=1)] = 50,
    seeds: Annotated[int, typer.Option(min=1, help="How many ways to split the patients.")] = 1,
    first_seed: FirstSeed = 100,
    out: Out = Path("bench"),
    workers: Workers = None,
) -> None:
    """Cross-validate by patient, with Warden on: --data dealt to four hospitals, or --sites."""
    if (data is None) == (sites is None):
        raise FedwardenError("give either --data or --sites")
    from fedwarden.behaviour_settings import BehaviourSettings
    from fedwarden.experiments.jobs import run_jobs
    from fedwarden.experiments.new_patients import FOLDS, Fold, run_fold
    from fedwarden.tasks.catalogue import load_task

    loaded, chosen = load_task(task), [name.strip() for name in diagnoses.split(",") if name.strip()]
    if unknown := set(chosen) - set(loaded.classes):
        raise FedwardenError(f"{min(unknown)!r} is not among the task's classes: {', '.join(loaded.classes)}")
    behaviours = tuple(BehaviourSettings.checked(text, "--client") for text in guests or ())
    same = {
        "task": task,
        "data": data,
        "sites": sites,
        "rounds": rounds,
        "strategy": strategy,
        "compare": compare,
    }
    numbers = range(first_seed, first_seed + seeds)
    jobs = [
        Fold(**same, guests=behaviours, seed=seed, fold=fold) for seed in numbers for fold in range(FOLDS)
    ]
    results = run_jobs(run_fold, jobs, out / "ecg", workers)
    for index, seed in enumerate(numbers):
        typer.echo(f"Seed {seed}\n")
        _show(loaded, results[index * FOLDS : (index + 1) * FOLDS], chosen)
    verdicts = Counter(
        (client["name"], verdict)
        for result in results
        for client in result["clients"]
        for verdict in ("excluded", "overstated", "unusual")
        if client[verdict]
    )
    said = "; ".join(f"{name} {verdict} in {runs}" for (name, verdict), runs in sorted(verdicts.items()))
    typer.echo(f"Of {len(results)} runs: {said or 'no client was flagged'}.")


def _show(task: "Task", folds: list[dict[str, Any]], chosen: list[str]) -> None:
    from fedwarden.experiments.new_patients import summed
    from fedwarden.tasks.scoring import score

    def figures(
        results: list[dict[str, Any]], way: str = "federated", hospital: str | None = None
    ) -> "Figures":
        return score(task, summed(results, way, hospital))

    def headline(found: "Figures") -> str:
        if chosen:
            return f"{mean:.4f}" if (mean := _mean_auroc(found, chosen)) else ""
        return f"{found.result}; by group {found.grouped.result}" if found.grouped else found.result

    ways, whole = folds[0]["tallies"], figures(folds)
    places = [None, *ways["federated"]]
    rows = ([place or "All", *(headline(figures(folds, way, place)) for way in ways)] for place in places)
    print_table([whole.measure, *ways], rows)
    print_table(
        ["", "Patients", "Sensitivity", "Specificity", "AUROC"],
        (
            [
                one.name,
                str(one.patients),
                *(f"{v:.3f}" if v is not None else "" for v in (one.sensitivity, one.specificity, one.auroc)),
            ]
            for one in (whole.grouped or whole).classes
        ),
    )
    above = 0
    for fold in folds:
        own, others = figures([fold]), figures([other for other in folds if other is not fold])
        alike = _mean_auroc(others, [one.name for one in own.classes if one.tested]) or others.value or 0
        above += bool(own.interval and own.interval[0] > alike)
    typer.echo(f"In {above} of {len(folds)} folds, the whole interval lies above the other folds' figure.\n")


def _mean_auroc(found: "Figures", names: list[str]) -> float | None:
    areas = [one.auroc for one in found.classes if one.name in names and one.tested and one.auroc is not None]
    return sum(areas) / len(areas) if areas else None


def register(bench: typer.Typer) -> None:
    bench.command()(ecg)
