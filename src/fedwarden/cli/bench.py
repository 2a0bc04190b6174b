"""`fedwarden bench`: the commands that reproduce the published figures."""

import typer

from fedwarden.cli import (
    bench_audit,
    bench_defences,
    bench_ecg,
    bench_federations,
    bench_fit,
    bench_injection,
    bench_load,
    bench_overstatement,
    bench_rewards,
    bench_speed,
)


def register(app: typer.Typer) -> None:
    bench = typer.Typer(help="Reproduce the published figures.", no_args_is_help=True)
    for module in (
        bench_rewards,
        bench_speed,
        bench_load,
        bench_injection,
        bench_defences,
        bench_overstatement,
        bench_ecg,
        bench_federations,
        bench_fit,
        bench_audit,
    ):
        module.register(bench)
    app.add_typer(bench, name="bench")
