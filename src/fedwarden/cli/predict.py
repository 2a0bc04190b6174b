"""`fedwarden predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedwarden.cli import run_options as shared
from fedwarden.cli.evaluate import evaluate
from fedwarden.errors import FedwardenError

if TYPE_CHECKING:
    from fedwarden.tasks.ecg.predict import Diagnoses, Prediction

_WORTH_SHOWING = 0.1


def predict(
    run: shared.TrainedRun,
    records: Annotated[
        Path, typer.Argument(help="A record, such as data/mitbih/100, or a folder. It needs no labels.")
    ],
    task: shared.TrainedTask = None,
    channel: shared.Channel = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, one line a record.")] = False,
) -> None:
    """Label ECG records with a run's model. For research, not for diagnosis."""
    import json

    from fedwarden.tasks.ecg import predict as labelling
    from fedwarden.tasks.ecg.record_task import RecordTask
    from fedwarden.tasks.trained import open_trained
    from fedwarden.wire import printable

    trained = open_trained(run, task, shared.record_settings(channel=channel), RecordTask)
    entries, skipped = labelling.records_at(records)
    if trained.summary.synthetic:
        typer.echo(
            "This model was trained on synthetic ECG: its labels mean nothing for a patient.", err=True
        )
    if not as_json:
        typer.echo("For research only: this is not a medical device.", err=True)
    for found in labelling.predict(trained, entries, skipped):
        if as_json:
            typer.echo(json.dumps(found, default=vars))
        elif isinstance(found, labelling.Diagnoses):
            typer.echo(f"{printable(found.record)}: {_likeliest(found, list(trained.task.classes))}")
        else:
            typer.echo(printable(f"{found.record}, lead {found.lead}"), err=not records.is_dir())
            _show_strips(found)
    for path, reason in skipped.items():
        if not records.is_dir():
            raise FedwardenError(f"{path}: {reason}")
        typer.echo(printable(f"Skipped {path}: {reason}"), err=True)
    if all(entry.path in skipped for entry in entries):
        raise FedwardenError(f"{records} holds no record that this model can read")


def _likeliest(found: "Diagnoses", names: list[str]) -> str:
    ranked = sorted(zip(found.diagnoses.values(), names, strict=True), reverse=True)
    shown = [f"{name} {chance:.2f}" for chance, name in ranked if chance >= _WORTH_SHOWING]
    return ", ".join(shown) or f"nothing reaches {_WORTH_SHOWING}"


def _show_strips(found: "Prediction") -> None:
    typer.echo(f"{'Start':<10}{'Class':<11}Probability")
    for strip in found.strips:
        start = f"{strip.start // 3600}:{strip.start // 60 % 60:02}:{strip.start % 60:02}"
        label = f"{strip.label:<11}{strip.probability:.2f}" if strip.label else "(gap or flat line)"
        typer.echo(f"{start:<10}{label}")


def register(app: typer.Typer) -> None:
    app.command()(predict)
    app.command()(evaluate)
