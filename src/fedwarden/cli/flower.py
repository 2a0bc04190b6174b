"""`fedwarden flower`: the same two apps on Flower's own runtime."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.cli import run_options as shared

commands = typer.Typer(help="Run on Flower's own SuperLink or its Ray simulation.", no_args_is_help=True)


def register(app: typer.Typer) -> None:
    app.add_typer(commands, name="flower")


@commands.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(
    context: typer.Context,
    app: Annotated[Path, typer.Argument(help="The app's folder, such as flower-app.")],
    superlink: Annotated[str, typer.Argument(help="A connection named in Flower's config.toml.")],
) -> None:
    """Do `flwr run`, show the log, and exit with 1 if the run fails. Further options go to `flwr run`."""
    from fedwarden.server.flower_run import check_connection, flower_environment, run_to_end

    check_connection(superlink)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_to_end(app, superlink, context.args, flower_environment())


@commands.command()
def simulate(
    data: Annotated[Path | None, typer.Option(help="The data set to deal out. It is required.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run's folder.", show_default="runs/simulation-DATE-TIME")
    ] = None,
    clients: Annotated[int | None, typer.Option(help="How many nodes in all.", show_default="5")] = None,
    blended: Annotated[int | None, typer.Option(help="How many of them poison.", show_default="1")] = None,
    task: shared.TaskName = None,
    rounds: shared.Rounds = None,
    participation: shared.Participation = None,
    seed: shared.Seed = None,
    settings: shared.SettingsFile = None,
    assignments: shared.Assignments = None,
) -> None:
    """Run Flower's Ray simulation on loopback, with Ray's reporting off. It takes the demo's settings."""
    options = shared.given(locals())
    from fedwarden.cli.demo_settings import read_demo_settings

    chosen = read_demo_settings(settings, options, assignments or ())

    from fedwarden.cli.flower_simulation import run_simulation

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_simulation(chosen)


@commands.command()
def gate(
    federation: Annotated[Path, typer.Argument(help="The federation's folder, for its server certificate.")],
    listen: Annotated[str, typer.Option(help="The HOST:PORT that SuperNodes dial.")] = "127.0.0.1:8443",
    superlink: Annotated[str, typer.Option(help="The SuperLink's private HOST:PORT.")] = "127.0.0.1:8000",
) -> None:
    """Pass only the Fleet routes on to a SuperLink, whose other routes have no authentication."""
    from fedwarden.server.flower_gate import serve_gate

    serve_gate(federation, listen, superlink)
