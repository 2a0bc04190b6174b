"""`fedwarden data check` and `fedwarden data get`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedwarden.cli import run_options as shared
from fedwarden.errors import FedwardenError

if TYPE_CHECKING:
    from fedwarden.tasks.ecg.check import DataCheck

data = typer.Typer(help="Check your own ECG records, or download a public data set.", no_args_is_help=True)


class DataSet(StrEnum):
    mitbih = "mitbih"
    cifar10 = "cifar10"
    shakespeare = "shakespeare"


@data.command()
def check(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of ECG records, at any depth.")],
    task: Annotated[str | None, typer.Option(help="An ECG task.", show_default="ecg, or else ecg12")] = None,
    channel: shared.Channel = None,
    annotator: shared.Annotator = None,
    assume_sinus: shared.AssumeSinus = None,
    labels: shared.Labels = None,
    patient: shared.Patient = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the records, labels and patients that would be used, and each file that is skipped and why."""
    import json
    from dataclasses import asdict

    from fedwarden.tasks.catalogue import load_task
    from fedwarden.tasks.ecg.check import check_folder, check_for
    from fedwarden.tasks.ecg.record_task import RecordTask

    settings = shared.record_settings(
        channel=channel, annotator=annotator, assume_sinus=assume_sinus, labels=labels, patient=patient
    )
    if task is None:
        found = check_folder(folder, settings)
    elif isinstance(reader := load_task(task, records=settings), RecordTask):
        found = check_for(reader, task, folder)
    else:
        raise FedwardenError(f"task {task!r} does not read ECG records")
    if as_json:
        typer.echo(json.dumps(asdict(found), indent=2))
    else:
        _show(found)
    if not found.records:
        raise FedwardenError(f"{folder} holds no usable, labelled record")


def _show(found: "DataCheck") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from fedwarden.wire import printable

    def table(*headings: str) -> Table:
        return Table(*(Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD)

    console = Console(markup=False, emoji=False, highlight=False)
    records = table("Record", "Lead", "Hz", "Minutes", "Train", "Test", "Strips left out")
    for r in found.records:
        left_out = ", ".join(f"{count} {reason}" for reason, count in r.left_out.items())
        cells = (r.record, r.lead, f"{r.rate:g}", f"{r.seconds / 60:.1f}", r.train, r.test, left_out)
        records.add_row(*(printable(str(cell)) for cell in cells))
    classes = table("Class", "Strips")
    for name, strips in found.labels.items():
        classes.add_row(name, str(strips))
    if found.records:
        console.print(records, classes)
    if found.records and found.never_coded:
        typer.echo(f"Never coded here, and so unknown, not absent: {', '.join(found.never_coded)}.")
    for skipped in found.skipped:
        typer.echo(f"Skipped {printable(skipped.file)}: {printable(skipped.reason)}")
    train, test = sum(r.train for r in found.records), sum(r.test for r in found.records)
    typer.echo(
        f"Task: {found.task}. Records: {len(found.records)}. Strips: {train} to train on, {test} to test on. "
        f"Patients: {found.patients['train']} to train on, {found.patients['test']} to test on. "
        f"Files skipped: {len(found.skipped)}."
    )


@data.command()
def get(
    name: Annotated[DataSet, typer.Argument(help="The data set.")],
    out: Annotated[Path | None, typer.Option(help="The folder to fill.", show_default="data/NAME")] = None,
    url: Annotated[str | None, typer.Option(help="A mirror of the publisher's folder.")] = None,
) -> None:
    """Download a public data set and verify its checksums. Run it again to resume."""
    from dataclasses import replace

    from rich import progress
    from rich.console import Console

    from fedwarden.tasks.public_data import PUBLIC_DATA, download

    source, folder = PUBLIC_DATA[name], out or Path("data", name)
    columns = (name.value, progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        job = bar.add_task(name, total=None)
        download(
            replace(source, url=url or source.url),
            folder,
            lambda done, total: bar.update(job, completed=done, total=total),
        )
    typer.echo(f"{source.credit}\nVerified in {folder}")


def register(app: typer.Typer) -> None:
    app.add_typer(data, name="data")
