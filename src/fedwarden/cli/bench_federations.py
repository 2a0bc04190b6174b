"""`fedwarden bench federations`."""

from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from fedwarden.cli.bench_output import AllData, Out, Workers, print_table

Row = dict[str, Any]


class Table(StrEnum):
    clean = "clean"
    attacked = "attacked"
    rivals = "rivals"
    ablation = "ablation"


class Problems(StrEnum):
    fitted = "fitted"
    unseen = "unseen"


def federations(
    tables: Annotated[list[Table] | None, typer.Argument(help="Which tables.", show_default="all")] = None,
    data: AllData = Path("data"),
    problems: Annotated[
        list[Problems] | None,
        typer.Option(
            help="Data sets and models that the fit met, or that it never did.", show_default="both"
        ),
    ] = None,
    without: Annotated[
        list[str] | None, typer.Option(help="A part for the ablation. May be repeated.", show_default="each")
    ] = None,
    each: Annotated[int, typer.Option(min=1, help="Federations in each setting.")] = 6,
    first_seed: Annotated[int, typer.Option(min=0, help="Fits use seeds below 1,000,000.")] = 4_000_000,
    out: Out = Path("bench"),
    workers: Workers = None,
) -> None:
    """Random federations, honest and attacked: false accusations, and the points lost beside the rivals'."""
    from fedwarden.experiments.federations import scenario, yardstick
    from fedwarden.experiments.federations.trial import run_trial
    from fedwarden.experiments.jobs import code_digest, run_jobs, write_json
    from fedwarden.warden_settings import PARTS, WardenSettings

    parts = WardenSettings.checked({"without": without or PARTS}, "--without").without

    measure = partial(
        yardstick.measure, play=partial(run_jobs, run_trial, folder=out / "trials", workers=workers)
    )
    for kind in problems or Problems:
        drawn = (
            data.resolve(),
            scenario.FITTED if kind is Problems.fitted else scenario.UNSEEN,
            first_seed,
            each,
        )
        clean, attacked = yardstick.clean(*drawn), yardstick.attacked(*drawn)
        for table in tables or Table:
            typer.echo(f"{table}, on {kind} problems: points lost against FedAvg with no attacker\n")
            if table is Table.ablation:
                runs = {
                    f"without {part}" if part else "Warden": measure(
                        clean + attacked, "Warden", without=part.split()
                    )
                    for part in ("", *parts)
                }
            else:
                defences = [*yardstick.RIVALS * (table is Table.rivals), "Warden"]
                runs = {name: measure(clean if table is Table.clean else attacked, name) for name in defences}
            if len(runs) > 1:
                _compare({name: yardstick.worst_cases(rows) for name, rows in runs.items()})
            for by in {Table.clean: ["setting"], Table.attacked: ["setting", "attack"]}.get(table, []):
                _compare(yardstick.summarise(runs["Warden"], by))
            write_json(
                out / f"federations-{table}-{kind}.json", {"format": 1, "code": code_digest(), "runs": runs}
            )


def _compare(rows: dict[str, Row]) -> None:
    columns: Sequence[str] = list({name: None for row in rows.values() for name in row})
    print_table(
        ["", *columns], ([name, *(_text(row.get(c, "")) for c in columns)] for name, row in rows.items())
    )


def _text(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def register(bench: typer.Typer) -> None:
    bench.command()(federations)
