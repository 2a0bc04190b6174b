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
    from fedwarden.errors import FedwardenError
    from fedwarden.report.page import write_checked_report

    page, problems = write_checked_report(run, out)
    typer.echo(page)
    if problems:
        raise FedwardenError(
            f"{run} is not as it was signed: {'; '.join(problems)}. The page shows only what was"
        )


def register(app: typer.Typer) -> None:
    app.command()(report)
