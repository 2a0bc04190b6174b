"""`fedwarden bench overstatement`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.cli.bench_output import AllData, FirstSeed, Out, Workers, print_table


class Profile(StrEnum):
    cpu = "cpu"
    paper = "paper"


def register(bench: typer.Typer) -> None:
    bench.command()(overstatement)


def overstatement(
    data: AllData = Path("data"),
    profile: Annotated[
        Profile, typer.Option(help="`paper` has the paper's models, and needs a GPU.")
    ] = Profile.cpu,
    only: Annotated[
        list[str] | None,
        typer.Option(help="Runs with all these words, such as 'cifar10 batch M=10'. Repeatable."),
    ] = None,
    rounds: Annotated[int | None, typer.Option(min=1, help="Instead of the profile's 20 or 50.")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, max=100, help="Instead of its 1 or 5.")] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Runs of each cell, on different seeds.")] = 1,
    first_seed: FirstSeed = 100,
    workers: Workers = None,
    out: Out = Path("bench/overstatement"),
) -> None:
    """Compare the size audit with the published detectors on clients that overstate their data."""
    from fedwarden.experiments.overstatement.bench import run_experiment
    from fedwarden.experiments.overstatement.grid import plan
    from fedwarden.experiments.overstatement.tables import DETECTORS

    runs = plan(profile.value, only or (), rounds, repeats, first_seed, epochs)
    summary = run_experiment(runs, data, out, workers)
    print_table(
        ("AUC", *DETECTORS.values(), "Overstaters flagged", "Honest ever flagged"),
        (
            (
                f"{row['study']} {row['dataset']}"
                + (f" {row['method']} M={row['factor']}" if row["attackers"] else ""),
                *("" if row[name] is None else f"{row[name]:.2f}" for name in DETECTORS),
                f"{row['attackers_flagged']}/{row['attackers']}",
                f"{row['honest_flagged']}/{row['honest']}",
            )
            for row in summary
        ),
    )
    typer.echo(f"Results and figures are in {out}")
