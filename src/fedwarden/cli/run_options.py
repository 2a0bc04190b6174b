"""Options that `demo`, `server` and `client` share. None is "not given": the settings hold the defaults."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from fedwarden.record_settings import RecordSettings

SettingsFile = Annotated[
    Path | None,
    typer.Option("--settings", help="A TOML file. FEDWARDEN_* variables and options override it."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any other setting, such as training.epochs=2."),
]
TaskName = Annotated[
    str | None, typer.Option(help="A built-in task, or your own as package.module:Class.", show_default="ecg")
]
Rounds = Annotated[int | None, typer.Option(help="How many rounds to train.", show_default="50")]
Seed = Annotated[int | None, typer.Option(help="Fixes every random choice.", show_default="0")]
Defence = Annotated[str | None, typer.Option(help="warden, or none.", show_default="warden")]
Strategy = Annotated[
    str | None,
    typer.Option(
        help="The Flower strategy inside: fedavg, fedprox, fedadam and more.", show_default="fedavg"
    ),
]
Participation = Annotated[
    float | None, typer.Option(help="The share of the clients that trains in each round.", show_default="1")
]
StartFrom = Annotated[
    Path | None, typer.Option("--from", help="An earlier run, or a model file, to start from.")
]
Channel = Annotated[
    str | None, typer.Option(help="The ECG channel's name, or its number from 0.", show_default="by name")
]
Annotator = Annotated[
    str | None, typer.Option(help="The suffix of the label files.", show_default="atr, ecg")
]
AssumeSinus = Annotated[
    bool | None, typer.Option("--assume-sinus", help="Whatever is not marked otherwise is sinus rhythm.")
]
Labels = Annotated[
    str | None, typer.Option(help="A table of diagnoses and patients.", show_default="those in the folder")
]
Patient = Annotated[
    str | None, typer.Option(help="A regular expression that finds the patient in a record's path.")
]
TrainedRun = Annotated[
    Path, typer.Argument(help="A run's folder, a hospital's --out folder or a model file.")
]
TrainedTask = Annotated[
    str | None, typer.Option(help="For a model file, or your own task as package.module:Class.")
]
ReportPort = Annotated[
    int | None, typer.Option(help="The live report's port on 127.0.0.1.", show_default="any free one")
]


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a command that are settings, each named after its key."""
    return {key: value for key, value in arguments.items() if key not in ("settings", "assignments")}


def record_settings(**options: Any) -> "RecordSettings":
    """For the commands that read ECG files and take no settings file. They heed the same variables."""
    from fedwarden.record_settings import RecordSettings
    from fedwarden.settings_sources import read_settings, user_sources

    return read_settings(RecordSettings, *user_sources(RecordSettings, None, options))
