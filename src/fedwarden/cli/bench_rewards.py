"""`fedwarden bench rewards`."""

from collections import defaultdict
from statistics import median
from typing import Annotated, Any

import typer

from fedwarden.cli.bench_output import AllData, FirstSeed, print_table


def rewards(
    data: AllData,
    federations: Annotated[int, typer.Option(min=1, help="How many random federations.")] = 12,
    first_seed: FirstSeed = 100,
) -> None:
    """Search for the false reports that gain the largest share of the reward."""
    from fedwarden.experiments.rewards import HONEST, gains

    found: dict[str, list[tuple[float, Any]]] = defaultdict(list)
    for seed in range(first_seed, first_seed + federations):
        for kind, schedule, gain in gains(data, seed):
            found[kind].append((gain, f"seed {seed}, {schedule}"))
    rows = []
    for kind, results in found.items():
        worst, schedule = (min if kind == HONEST else max)(results)
        usual = median(gain for gain, _ in results)
        rows.append([kind, str(len(results)), f"{usual:.2f}", f"{worst:.2f}", schedule])
    print_table(["Share over true share", "Runs", "Median", "Worst", "Its schedule"], rows)


def register(bench: typer.Typer) -> None:
    bench.command()(rewards)
