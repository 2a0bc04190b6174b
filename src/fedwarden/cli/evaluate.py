"""`fedwarden evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedwarden.cli import run_options as shared
from fedwarden.errors import FedwardenError

if TYPE_CHECKING:
    from fedwarden.client.comparison import Comparison


def evaluate(
    run: shared.TrainedRun,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Labelled records. They stay here.")],
    alone: Annotated[
        bool, typer.Option("--alone", help="Also train on DIR alone, and fine-tune on it, to compare.")
    ] = False,
    tuned: Annotated[
        Path | None, typer.Option(help="A new folder for the fine-tuned model. It implies --alone.")
    ] = None,
    task: shared.TrainedTask = None,
    channel: shared.Channel = None,
    annotator: shared.Annotator = None,
    assume_sinus: shared.AssumeSinus = None,
    labels: shared.Labels = None,
    patient: shared.Patient = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score a run's model on labelled records, on this machine."""
    settings = shared.record_settings(
        channel=channel, annotator=annotator, assume_sinus=assume_sinus, labels=labels, patient=patient
    )
    if tuned and tuned.exists() and (not tuned.is_dir() or any(tuned.iterdir())):
        raise FedwardenError(f"{tuned} is in use: give --tuned a new folder")
    from fedwarden.client.comparison import compare, save_tuned
    from fedwarden.tasks.trained import open_trained

    trained = open_trained(run, task, settings)
    if trained.summary.synthetic:
        typer.echo("This model was trained on synthetic data.", err=True)
    comparison = compare(trained, folder, alone=alone or tuned is not None)
    if tuned:
        save_tuned(trained, comparison, tuned)
        typer.echo(f"The fine-tuned model is in {tuned}.", err=True)
    if as_json:
        typer.echo(comparison.model_dump_json(indent=2))
    else:
        _show(comparison)


def _show(comparison: "Comparison") -> None:
    from rich.console import Console

    from fedwarden.figures_view import in_full, side_by_side

    console = Console(highlight=False, markup=False, soft_wrap=True)
    console.print(in_full(comparison.all, "If the model was not trained on this folder"))
    if comparison.held_out:
        console.print(
            f"\nIf it was, only the held-out part counts: {comparison.held_out.headline}", style="bold"
        )
    else:
        console.print("\nIf it was, nothing here can test it: the folder has no held-out part.")
    if comparison.held_out and comparison.alone and comparison.tuned:
        rows = {
            "The run's": comparison.held_out,
            "Trained alone": comparison.alone,
            "Fine-tuned": comparison.tuned,
        }
        console.print("", side_by_side("Model", rows))
