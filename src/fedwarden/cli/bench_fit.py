"""`fedwarden bench fit`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.cli.bench_output import AllData, Out, Workers


class Part(StrEnum):
    judgement = "judgement"
    size_audit = "size-audit"


def fit(
    parts: Annotated[list[Part] | None, typer.Argument(help="What to fit.", show_default="all")] = None,
    data: AllData = Path("data"),
    scale: Annotated[float, typer.Option(min=0.01, help="Multiplies the number of federations.")] = 1,
    out: Out = Path("bench/fit"),
    workers: Workers = None,
) -> None:
    """Rebuild all that is fitted, from federations that are drawn at random."""
    from fedwarden.experiments import audit_fit
    from fedwarden.experiments.fitting.rebuild import rebuild

    for part in parts or Part:
        build = rebuild if part is Part.judgement else audit_fit.rebuild
        written = build(data.resolve(), out / part, scale, workers)
        typer.echo(
            f"Wrote {written}. To use it, put it in place of the {part}'s {written.name} in strategies/."
        )


def register(bench: typer.Typer) -> None:
    bench.command()(fit)
