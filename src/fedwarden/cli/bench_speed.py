"""`fedwarden bench speed`."""

import json
from typing import Annotated

import typer

from fedwarden.cli.bench_output import print_table

_CLIENTS = [5, 20, 50, 100]
_PARAMETERS = [20_000, 10**6, 10**7]
_ARRAYS = [10]


def speed(
    clients: Annotated[list[int], typer.Option(min=3, help="May be repeated.")] = _CLIENTS,
    parameters: Annotated[list[int], typer.Option(min=1000, help="May be repeated.")] = _PARAMETERS,
    arrays: Annotated[list[int], typer.Option(min=2, help="In the model. May be repeated.")] = _ARRAYS,
    rounds: Annotated[int, typer.Option(min=1, help="Rounds to average over.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Time a default Warden round beside FedAvg and three robust rules. The largest case needs 14 GB."""
    from fedwarden.experiments.speed import RIVALS, sweep

    results = sweep(clients, parameters, arrays, rounds)
    if as_json:
        typer.echo(json.dumps({"format": 1, "results": list(results)}, indent=2))
        return
    print_table(
        [
            "Parameters",
            "Arrays",
            "Clients",
            "Warden, ms",
            *(f"{name}, ms (÷ Warden)" for name in RIVALS),
            "Warden's peak, MB",
            "Updates, MB",
        ],
        (
            [
                f"{row['parameters']:,}",
                f"{row['arrays']:,}",
                f"{row['clients']:,}",
                f"{row['Warden']:,.1f}",
                *(f"{row[name]:,.1f} ({row[name] / row['Warden']:.2f})" for name in RIVALS),
                f"{row['peak_mb']:,.0f}",
                f"{row['updates_mb']:,.1f}",
            ]
            for row in results
        ),
    )


def register(bench: typer.Typer) -> None:
    bench.command()(speed)
