"""Run the experiment, and write its results."""

import csv
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fedwarden.experiments.jobs import run_jobs, write_json
from fedwarden.experiments.overstatement.figures import draw
from fedwarden.experiments.overstatement.grid import Run, folder_of
from fedwarden.experiments.overstatement.tables import Row, run_row, summarise
from fedwarden.experiments.overstatement.watching import watch

RESULTS_FORMAT = 1


def run_experiment(runs: Sequence[Run], data: Path, out: Path, workers: int | None) -> list[Row]:
    """Write runs.csv, summary.json and the figures to `out`, and return the summary."""
    for dataset in sorted({run.dataset for run in runs}):
        folder_of(dataset, data)  # A missing one is named before any run begins.
    outcomes = list(zip(runs, run_jobs(partial(watch, data), runs, out / "runs", workers), strict=True))
    rows = [run_row(*outcome) for outcome in outcomes]
    with (out / "runs.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(
            {k: round(v, 4) if isinstance(v, float) else v for k, v in row.items()} for row in rows
        )
    summary = summarise(rows)
    write_json(out / "summary.json", {"format": RESULTS_FORMAT, "summary": summary})
    draw(outcomes, out)
    return summary
