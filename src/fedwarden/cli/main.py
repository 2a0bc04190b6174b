"""The `fedwarden` command. Each command imports what it needs when it runs, so that help is instant."""

import os
import signal
import sys
import threading
from typing import Annotated

import typer

from fedwarden.cli import (
    bench,
    client,
    data,
    decisions,
    demo,
    enrol,
    federation,
    flower,
    predict,
    report,
    server,
    verify,
)
from fedwarden.errors import FedwardenError
from fedwarden.terminal import tolerate_encoding

app = typer.Typer(
    help="Federated learning for hospitals that cannot take each other's word.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"fedwarden {version('fedwarden')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the release and exit.")
    ] = False,
) -> None:
    os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
    os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")


for _module in (
    demo,
    server,
    decisions,
    client,
    federation,
    enrol,
    data,
    predict,
    report,
    verify,
    bench,
    flower,
):
    _module.register(app)


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finaliser, such as that of a checkpoint's zip file."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    sys.unraisablehook = _repeat_lost_interrupt
    tolerate_encoding()
    try:
        app()
    except FedwardenError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
