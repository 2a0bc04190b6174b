"""`fedwarden bench fit-audit`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.cli.bench_output import AllData, Out, Workers, print_table


def fit_audit(
    data: AllData = Path("data"),
    federations: Annotated[int, typer.Option(min=15, help="How many to draw and train.")] = 2100,
    workers: Workers = None,
    out: Out = Path("bench/audit"),
) -> None:
    """Fit the size audit's reader anew, on federations that are drawn at random."""
    from fedwarden.experiments.audit_fit.fitting import appraise, fit, tabulate
    from fedwarden.experiments.audit_fit.recording import draws, record
    from fedwarden.experiments.jobs import run_jobs
    from fedwarden.experiments.overstatement.grid import folder_of
    from fedwarden.state_file import save_state
    from fedwarden.strategies.detectors.size_audit.reader import FITTED

    for dataset in ("cifar10", "shakespeare", "ecg"):
        folder_of(dataset, data)  # A missing one is named before any run begins.
    rows = tabulate(run_jobs(partial(record, data), draws(federations), out / "runs", workers))
    reader, scores, log_factors = fit(rows)
    save_state(out / FITTED.name, reader)
    print_table(
        ("Unseen federations", "Honest over the bar", "M ≥ 10 over it", "And estimated within twice"),
        (
            (case, *(f"{share:.1%}" for share in shares))
            for case, shares in appraise(rows, scores, log_factors)
        ),
    )
    typer.echo(f"Wrote {out / FITTED.name}. To use it, put it in place of {FITTED}")


def register(bench: typer.Typer) -> None:
    bench.command()(fit_audit)
