"""Options and output that the benchmarks share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

Mitbih = Annotated[
    Path, typer.Option(exists=True, file_okay=False, resolve_path=True, help="The MIT-BIH records.")
]
AllData = Annotated[Path, typer.Option(help="The folder that holds the data sets, such as mitbih/.")]
Out = Annotated[
    Path, typer.Option(file_okay=False, help="For results. The same folder resumes a stopped run.")
]
FirstSeed = Annotated[int, typer.Option(min=0, help="The defaults were tuned on seeds below 100.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Runs at a time.", show_default="one a core")]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, a row as soon as it is known."""
    typer.echo(f"| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        typer.echo(f"| {' | '.join(row)} |")
    typer.echo()
