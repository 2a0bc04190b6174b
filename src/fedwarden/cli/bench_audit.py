"""`fedwarden bench audit`."""

from pathlib import Path
from typing import Annotated

import typer

from fedwarden.cli.bench_output import AllData, Out, Workers, print_table


def audit(
    data: AllData = Path("data"),
    scale: Annotated[float, typer.Option(min=0.01, help="Multiplies the number of federations.")] = 1,
    workers: Workers = None,
    out: Out = Path("bench/audit"),
) -> None:
    """Try the size audit on random federations with data sets or models that its fit never met."""
    from fedwarden.experiments.audit_fit.appraisal import appraise, record_unseen
    from fedwarden.warden_settings import WardenSettings

    recordings = record_unseen(data.resolve(), out, scale, workers)
    told = [one for one in recordings if one["same_training"]]
    by_default = appraise(recordings, lambda one: WardenSettings())
    when_told = appraise(told, lambda one: WardenSettings(same_training=True, fixed_steps=one["fixed_steps"]))
    print_table(
        ("", "Default settings", "Told how to train"),
        ((name, figure, when_told.get(name, "")) for name, figure in by_default.items()),
    )


def register(bench: typer.Typer) -> None:
    bench.command()(audit)
