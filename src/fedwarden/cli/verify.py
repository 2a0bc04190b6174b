"""`fedwarden verify`."""

from pathlib import Path
from typing import Annotated

import typer


def verify(
    run: Annotated[Path, typer.Argument(help="A run's folder, a client's --out, or a statement.")],
    credentials: Annotated[
        Path | None,
        typer.Option(help="Accept only the federation that this hospital's folder is enrolled in."),
    ] = None,
    fingerprint: Annotated[
        str | None, typer.Option(help="Accept only the federation with this fingerprint.")
    ] = None,
) -> None:
    """Check a run or a statement against its signatures. Exits with 0 only if it is whole and unchanged."""
    from fedwarden.report.wording import visible
    from fedwarden.verification import verified

    for line in verified(run, credentials=credentials, fingerprint=fingerprint):
        typer.echo(visible(line))


def register(app: typer.Typer) -> None:
    app.command()(verify)
