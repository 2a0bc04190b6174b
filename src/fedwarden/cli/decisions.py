"""`fedwarden appeal` and `fedwarden fraud`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fedwarden.cli.server import Name, Reason, Run

Federation = Annotated[
    Path | None, typer.Option(help="The federation's folder, to sign with.", show_default="where it was")
]


def appeal(
    run: Run,
    name: Name,
    reason: Reason,
    size: Annotated[
        int | None, typer.Option(min=1, max=10**15, help="The number of examples that you confirmed.")
    ] = None,
    federation: Federation = None,
) -> None:
    """Uphold a hospital's appeal after a run. It is paid for all its updates, also the rejected ones."""
    _decide(run, "appeal", name, reason, size, federation)


def fraud(
    run: Run,
    name: Name,
    reason: Reason,
    size: Annotated[
        int | None, typer.Option(min=1, max=10**15, help="Its true size, if it is still to be paid for that.")
    ] = None,
    federation: Federation = None,
) -> None:
    """Record a hospital's fraud after a run. It gets nothing, and the others' shares grow."""
    _decide(run, "fraud", name, reason, size, federation)


def _decide(
    run: Path,
    kind: Literal["appeal", "fraud"],
    name: str,
    reason: str,
    size: int | None,
    federation: Path | None,
) -> None:
    from fedwarden.report.page import write_report
    from fedwarden.report.wording import visible
    from fedwarden.server.decisions import decide
    from fedwarden.server.statements import STATEMENTS

    before, client = decide(
        run, kind, name, reason, size=size, federation=federation and federation.absolute()
    )
    typer.echo(visible(f"The share of {client.name} goes from {before:.2%} to {client.audited_share:.2%}."))
    typer.echo(f"Report: {write_report(run)}")
    if (run / STATEMENTS).is_dir():
        typer.echo(f"The others' shares follow. Send each hospital its own file from {run / STATEMENTS}.")


def register(app: typer.Typer) -> None:
    for command in (appeal, fraud):
        app.command()(command)
