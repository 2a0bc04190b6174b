"""`fedwarden bench`: the commands that reproduce the published figures."""

from importlib import import_module
from importlib.util import find_spec

import typer

_BENCHMARKS = ("speed", "load", "injection", "defences", "overstatement")


def register(app: typer.Typer) -> None:
    bench = typer.Typer(help="Reproduce the published figures.", no_args_is_help=True)
    for name in _BENCHMARKS:
        if find_spec(f"fedwarden.cli.bench_{name}"):
            import_module(f"fedwarden.cli.bench_{name}").register(bench)
    app.add_typer(bench, name="bench")
