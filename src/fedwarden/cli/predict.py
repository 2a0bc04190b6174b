"""`fedwarden predict`."""

from pathlib import Path
from typing import Annotated

import typer


def predict(
    run: Annotated[Path, typer.Argument(help="The folder of an ECG run.")],
    record: Annotated[
        Path, typer.Argument(help="A WFDB record, such as data/mitbih/100. It needs no labels.")
    ],
    task: Annotated[str | None, typer.Option(help="Your own task, as package.module:Class.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Label each 10 s strip of a record with a run's model. For research, not for diagnosis."""
    import json
    from dataclasses import asdict

    from fedwarden.tasks.ecg.predict import predict_record

    prediction = predict_record(run, record, task)
    if prediction.synthetic:
        typer.echo(
            "This model was trained on synthetic ECG: its labels mean nothing for a patient.", err=True
        )
    if as_json:
        typer.echo(json.dumps(asdict(prediction), indent=2))
        return
    typer.echo(f"Lead {prediction.lead!r}. For research only: this is not a medical device.", err=True)
    typer.echo(f"{'Start':<10}{'Class':<11}Probability")
    for strip in prediction.strips:
        start = f"{strip.start // 3600}:{strip.start // 60 % 60:02}:{strip.start % 60:02}"
        found = f"{strip.label:<11}{strip.probability:.2f}" if strip.label else "(gap or flat line)"
        typer.echo(f"{start:<10}{found}")


def register(app: typer.Typer) -> None:
    app.command()(predict)
