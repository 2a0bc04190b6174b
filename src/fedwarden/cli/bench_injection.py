"""`fedwarden bench injection`."""

from pathlib import Path
from typing import Annotated

import typer

from fedwarden.cli.bench_output import FirstSeed, Mitbih, Out, Workers, print_table


def injection(
    data: Mitbih,
    runs: Annotated[int, typer.Option(min=1, help="Runs for each detector.")] = 100,
    first_seed: FirstSeed = 100,
    out: Out = Path("bench"),
    workers: Workers = None,
) -> None:
    """The data-injection paper's experiment: without detection, with its detector, and with Warden."""
    from fedwarden.experiments.injection import THRESHOLDS, run_injection
    from fedwarden.experiments.jobs import write_json
    from fedwarden.experiments.plots import plot_injection

    result = run_injection(data, range(first_seed, first_seed + runs), out / "trials", workers)
    write_json(out / "injection.json", {"format": 1, **result})
    plot_injection(result, out / "injection.png")
    print_table(
        ["", "Final error, % (± s.d.)", "Attackers excluded", "Honest excluded"],
        (
            [
                name,
                f"{100 * arm['error']:.1f} ± {100 * arm['error_deviation']:.1f}",
                f"{arm.get('attackers_excluded', 0)} of {runs}",
                f"{arm.get('honest_excluded', 0)} of {4 * runs}",
            ]
            for name, arm in result["arms"].items()
        ),
    )
    print_table(
        ["Multiple of the threshold", *(f"{threshold:g}" for threshold in THRESHOLDS)],
        (
            [f"{name}: {key.upper()}", *(f"{point[key]:.2f}" for point in arm["by_threshold"])]
            for name, arm in result["arms"].items()
            if "by_threshold" in arm
            for key in ("p_fa", "p_d")
        ),
    )
    typer.echo(f"δ_u = {result['literal_delta']}. Wrote injection.json and injection.png to {out}")


def register(bench: typer.Typer) -> None:
    bench.command()(injection)
