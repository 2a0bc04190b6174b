"""`fedwarden demo`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.cli import run_options as shared


def demo(
    data: Annotated[
        Path | None, typer.Option(help="The data set to deal out.", show_default="synthetic ECG")
    ] = None,
    sites: Annotated[
        Path | None,
        typer.Option(
            help="In place of --data: each subfolder is an honest hospital. No attacker unless asked."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run's folder.", show_default="runs/demo-DATE-TIME")
    ] = None,
    start_from: shared.StartFrom = None,
    seed: shared.Seed = None,
    defence: shared.Defence = None,
    task: shared.TaskName = None,
    rounds: shared.Rounds = None,
    clients: Annotated[
        int | None,
        typer.Option(help="How many clients in all; honest ones make up the number.", show_default="5"),
    ] = None,
    honest: Annotated[int | None, typer.Option(help="Honest hospitals.", show_default="4")] = None,
    blended: Annotated[
        int | None, typer.Option(help="Poisoners that fade their attack in.", show_default="1")
    ] = None,
    overstating: Annotated[
        int | None, typer.Option(help="Clients that report ten times their size.", show_default="0")
    ] = None,
    others: Annotated[
        list[str] | None,
        typer.Option("--client", metavar="BEHAVIOUR", help="One more client, such as sleeper:start=10."),
    ] = None,
    spread: Annotated[
        float | None, typer.Option(help="The largest client's size over the smallest's.", show_default="1")
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(help="baselines: enforce all three baseline detectors, with half participation."),
    ] = None,
    strategy: shared.Strategy = None,
    participation: shared.Participation = None,
    report_port: shared.ReportPort = None,
    settings: shared.SettingsFile = None,
    assignments: shared.Assignments = None,
) -> None:
    """Run a server and hospitals on this machine, each in its own process, by default with an attacker."""
    options = shared.given(locals()) | {"others": ",".join(others) if others else None}
    from fedwarden.cli.demo_settings import read_demo_settings

    chosen = read_demo_settings(settings, options, assignments or ())
    # Before torch and NumPy start their pools: threads that outnumber the cores spin, waiting for each other.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // len(chosen.behaviours()))))

    from fedwarden.cli.demo_processes import run_demo

    run_demo(chosen)


def register(app: typer.Typer) -> None:
    app.command()(demo)
