"""`fedwarden client`."""

from pathlib import Path
from typing import Annotated

import typer

from fedwarden.cli import run_options as shared
from fedwarden.cli.server import Monitor


def client(
    server: Annotated[str | None, typer.Option(help="The coordinator's HOST:PORT.")] = None,
    credentials: Annotated[Path | None, typer.Option(help="The folder from `fedwarden enrol`.")] = None,
    data: Annotated[Path | None, typer.Option(help="This hospital's records. They stay here.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the final model and this hospital's signed statement.")
    ] = None,
    task: shared.TaskName = None,
    channel: shared.Channel = None,
    annotator: shared.Annotator = None,
    assume_sinus: shared.AssumeSinus = None,
    labels: shared.Labels = None,
    patient: shared.Patient = None,
    behaviour: Annotated[
        str | None,
        typer.Option(help="For drills: an attack, such as sleeper:start=10.", show_default="honest"),
    ] = None,
    monitor: Monitor = None,
    settings: shared.SettingsFile = None,
    assignments: shared.Assignments = None,
) -> None:
    """Train on this hospital's data for a coordinator, until the run is over."""
    options = shared.given(locals())
    from fedwarden.deployment_settings import ClientSettings
    from fedwarden.settings_sources import read_settings, user_sources

    chosen = read_settings(
        ClientSettings, *user_sources(ClientSettings, settings, options, assignments or ())
    )

    from fedwarden.client.join import join, show_log

    show_log()
    join(chosen)


def register(app: typer.Typer) -> None:
    app.command()(client)
