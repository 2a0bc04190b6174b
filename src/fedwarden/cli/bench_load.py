"""`fedwarden bench load`."""

import json
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any

import typer


class Part(StrEnum):
    overhead = "overhead"
    large = "large"
    crowd = "crowd"
    memory = "memory"


_CROWD_ROUNDS = 20
_MEMORY_NODES = 10


def load(
    parts: Annotated[
        list[Part] | None, typer.Argument(help="Which parts to run.", show_default="all")
    ] = None,
    timed_rounds: Annotated[
        int, typer.Option(min=1, help="overhead: rounds on the SuperLink. gRPC gets ten times as many.")
    ] = 5,
    model_mb: Annotated[int, typer.Option(min=1, max=2000, help="large: the model's size.")] = 200,
    clients: Annotated[int, typer.Option(min=2, max=400, help="crowd: connected clients.")] = 200,
    rounds: Annotated[int, typer.Option(min=2, help="memory: the length of the run.")] = 500,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure the gRPC Grid: overhead beside a SuperLink, a large model, many clients, and memory."""
    from fedwarden.experiments import load as experiment

    plans: dict[Part, tuple[Any, ...]] = {
        Part.overhead: (experiment.overhead, timed_rounds),
        Part.large: (experiment.large_model, model_mb),
        Part.crowd: (experiment.long_run, clients, _CROWD_ROUNDS),
        Part.memory: (experiment.long_run, _MEMORY_NODES, rounds),
    }
    results = {}
    for part in parts or Part:
        typer.echo(f"Measuring: {part}", err=True)
        results[part] = experiment.measure(*plans[part])
        if not as_json:
            typer.echo("\n".join(_lines(part, results[part])))
    if as_json:
        typer.echo(json.dumps({"format": 1, **results}, indent=2))


def _lines(part: Part, found: dict[str, Any]) -> Iterator[str]:
    if part is Part.overhead:
        for size in found["sizes"]:
            yield (
                f"{size['model_bytes'] / 1e6:g} MB to {found['nodes']} nodes and back: "
                f"gRPC {size['grpc_s'] * 1000:.1f} ms, SuperLink {size['superlink_s']:.2f} s, "
                f"{size['ratio']:.0f} times as long"
            )
    elif part is Part.large:
        yield (
            f"{found['model_mb']} MB model: {found['replies_used']} of {found['nodes']} replies used, "
            f"{'intact' if found['intact'] else 'DAMAGED'}, in {found['round_s']:.1f} s; "
            f"the server's memory peaked at {found['server_peak_mb']:.0f} MB"
        )
    else:
        yield (
            f"{found['nodes']} clients, {found['rounds']} rounds: {found['replies']} of "
            f"{found['replies_asked']} replies, {found['round_s']:.3f} s a round"
        )
        memory = (f"{number}: {size:.0f} MB" for number, size in found["server_mb_by_round"].items())
        yield f"  The server's memory after round {', '.join(memory)}"


def register(bench: typer.Typer) -> None:
    bench.command()(load)
