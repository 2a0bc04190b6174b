"""`fedwarden report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    run: Annotated[Path, typer.Argument(help="The run's folder, finished or not.")],
    out: Annotated[
        Path | None, typer.Option(help="The file to write.", show_default="RUN/report.html")
    ] = None,
) -> None:
    """Write a run's report as one HTML page, and print its path."""
    from fedwarden.report.page import write_report

    typer.echo(write_report(run, out))


def register(app: typer.Typer) -> None:
    app.command()(report)
