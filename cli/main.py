"""The `fedwarden` command. Each command imports what it needs when it runs, so that help is instant."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from fedwarden.errors import FedwardenError

app = typer.Typer(
    help="Federated learning for hospitals that cannot take each other's word.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def _keep_flower_offline() -> None:
    os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
    os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")


# Each module has `register(app)`, which adds its commands.
_COMMANDS = ("demo", "server", "client", "federation", "enrol", "data", "predict", "report", "bench", "flower")
for _name in _COMMANDS:
    if find_spec(f"fedwarden.cli.{_name}"):
        import_module(f"fedwarden.cli.{_name}").register(app)


def main() -> None:
    try:
        app()
    except FedwardenError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
