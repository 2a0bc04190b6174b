"""`fedwarden enrol`: a hospital's commands for joining a federation."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer(help="Get a hospital's credentials. Its key never leaves it.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="The folder for this hospital's credentials.")]


def register(app: typer.Typer) -> None:
    app.add_typer(commands, name="enrol")


@commands.command()
def request(
    folder: Folder, name: Annotated[str, typer.Option(help="The name to be known by, such as st-marys.")]
) -> None:
    """Make this hospital's key, unless the folder has one, and a request for the coordinator."""
    from fedwarden.credentials import request_enrolment
    from fedwarden.credentials.certificates import fingerprint
    from fedwarden.credentials.hospital import load_key

    path = request_enrolment(folder, name)
    typer.echo(f"Send {path} to the coordinator. It holds no secret.")
    typer.echo(f"Key fingerprint, to confirm by telephone: {fingerprint(load_key(folder).public_key())}")


@commands.command()
def accept(
    folder: Folder,
    enrolment: Annotated[Path, typer.Argument(help="The file that the coordinator sent back.")],
    fingerprint: Annotated[
        str | None, typer.Option(help="Refuse any federation but this one, as the coordinator read it out.")
    ] = None,
) -> None:
    """Install the coordinator's answer to a request, or a renewal."""
    from fedwarden.credentials import accept_enrolment, certificates

    own = accept_enrolment(folder, enrolment, fingerprint=fingerprint)
    typer.echo(f"Enrolled as {own.name} until {own.certificate.not_valid_after_utc:%Y-%m-%d}.")
    typer.echo(f"Federation fingerprint: {certificates.fingerprint(own.authority.public_key())}")
