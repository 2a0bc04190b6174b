"""`fedwarden bench defences`."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from fedwarden.cli.bench_output import FirstSeed, Mitbih, Out, Workers, print_table
from fedwarden.errors import FedwardenError

_LEGEND = "excess error in points, [excess backdoor success], (attackers out and by which round, honest out)"


class Table(StrEnum):
    headline = "headline"
    two_of_five = "two-of-five"
    four_of_ten = "four-of-ten"
    cifar10 = "cifar10"
    clean = "clean"


def defences(
    data: Mitbih,
    tables: Annotated[
        list[Table] | None,
        typer.Argument(help="Which tables to make.", show_default="all that have their data"),
    ] = None,
    cifar10: Annotated[
        Path | None, typer.Option(exists=True, resolve_path=True, help="The CIFAR-10 data, for that table.")
    ] = None,
    defence: Annotated[
        list[str] | None, typer.Option(help="Run only this column. May be repeated.", show_default="all")
    ] = None,
    attack: Annotated[
        list[str] | None, typer.Option(help="Run only this row. May be repeated.", show_default="all")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Runs for each cell.")] = 3,
    first_seed: FirstSeed = 100,
    out: Out = Path("bench"),
    workers: Workers = None,
) -> None:
    """Every attack against Flower's robust strategies, FoolsGold, the literal detector and Warden."""
    if tables and Table.cifar10 in tables and not cifar10:
        raise FedwardenError("the cifar10 table needs --cifar10; `fedwarden data get cifar10` downloads it")
    from fedwarden.experiments.defences import measure, plan
    from fedwarden.experiments.jobs import write_json
    from fedwarden.experiments.plots import plot_excess

    for table in tables or Table:
        source = cifar10 if table is Table.cifar10 else data
        if source is None:
            typer.echo("Leaving out the cifar10 table, which needs --cifar10.", err=True)
            continue
        planned = plan(table, source, out / "trials", workers, defence or (), attack or ())
        cells = measure(planned, range(first_seed, first_seed + seeds), out / "trials", workers)
        write_json(out / f"defences-{table}.json", {"format": 1, "first_seed": first_seed, "cells": cells})
        plot_excess(table, cells, out / f"defences-{table}.png")
        columns = list(dict.fromkeys(cell["column"] for cell in cells))
        typer.echo(f"{table}: {_LEGEND}\n")
        print_table(["", *columns], _rows(cells, len(columns)))
    typer.echo(f"Wrote the tables as JSON and PNG to {out}")


def _rows(cells: list[dict[str, Any]], width: int) -> Iterator[list[str]]:
    for start in range(0, len(cells), width):
        yield [cells[start]["row"], *map(_text, cells[start : start + width])]
    yield [
        "**Worst**",
        *(f"{max(cell['excess'] for cell in cells[column::width]):.1f}" for column in range(width)),
    ]


def _text(cell: dict[str, Any]) -> str:
    text = f"{cell['excess']:.1f}"
    if "backdoor" in cell:
        text += f" [{round(cell['backdoor'])}]"
    if "honest" in cell:
        rounds = cell["first_excluded_in"]
        attackers = f"{cell['attackers_excluded']}/{cell['attackers']}" + (
            f" by {max(rounds)}" if rounds else ""
        )
        text += f" ({attackers}, {cell['honest_excluded']}/{cell['honest']})"
    return text


def register(bench: typer.Typer) -> None:
    bench.command()(defences)
