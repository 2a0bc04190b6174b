"""`fedwarden server`, and the coordinator's `exclude` and `readmit`."""

from pathlib import Path
from typing import Annotated

import typer

from fedwarden.cli import run_options as shared

Run = Annotated[Path, typer.Argument(help="The run's folder.")]
Name = Annotated[str, typer.Argument(help="The hospital's enrolled name.")]
Reason = Annotated[str, typer.Option(help="Why, for the record.")]
Monitor = Annotated[
    str | None, typer.Option(help="HOST:PORT for /health, /ready and /metrics.", show_default="none")
]


def server(
    federation: Annotated[
        Path | None, typer.Option(help="The folder from `fedwarden federation create`.")
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(help="HOST:PORT. Remote hospitals need 0.0.0.0:PORT.", show_default="127.0.0.1:9443"),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder.", show_default="runs/server")] = None,
    start_from: shared.StartFrom = None,
    task: shared.TaskName = None,
    rounds: shared.Rounds = None,
    seed: shared.Seed = None,
    hospitals: Annotated[
        int | None, typer.Option(help="How many hospitals to expect.", show_default="all enrolled")
    ] = None,
    quorum: Annotated[
        int | None, typer.Option(help="The fewest hospitals for a round.", show_default="a majority")
    ] = None,
    deadline: Annotated[
        float | None, typer.Option(help="Seconds to wait for replies.", show_default="600")
    ] = None,
    eval_data: Annotated[
        Path | None, typer.Option(help="The server's own data to test on.", show_default="the hospitals test")
    ] = None,
    defence: shared.Defence = None,
    strategy: shared.Strategy = None,
    participation: shared.Participation = None,
    report_port: shared.ReportPort = None,
    monitor: Monitor = None,
    settings: shared.SettingsFile = None,
    assignments: shared.Assignments = None,
) -> None:
    """Coordinate enrolled hospitals. The same command resumes a run that was stopped."""
    options = shared.given(locals())
    from fedwarden.deployment_settings import ServerSettings
    from fedwarden.settings_sources import read_settings, user_sources

    chosen = read_settings(
        ServerSettings, *user_sources(ServerSettings, settings, options, assignments or ())
    )

    from fedwarden.server.serve import serve

    serve(chosen)


def exclude(run: Run, name: Name, reason: Reason) -> None:
    """Keep a hospital's updates out of a run until you readmit it. The server may be running."""
    from fedwarden.server.orders import give_order

    give_order(run, "exclude", name, reason)
    typer.echo(f"{name} is excluded from the next round that the server closes.")


def readmit(run: Run, name: Name, reason: Reason) -> None:
    """Let an excluded hospital back in, to be judged afresh. The server may be running."""
    from fedwarden.server.orders import give_order

    give_order(run, "readmit", name, reason)
    typer.echo(f"{name} is readmitted from the next round that the server closes.")


def register(app: typer.Typer) -> None:
    for command in (server, exclude, readmit):
        app.command()(command)
