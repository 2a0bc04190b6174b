"""AUC by round, as in the paper's figures 4 to 7, and the audit's estimates."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fedwarden.experiments.jobs import Result
from fedwarden.experiments.overstatement.grid import Run
from fedwarden.experiments.overstatement.tables import DETECTORS, auc_by_round, grouped

Outcomes = Sequence[tuple[Run, Result]]

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#777777")
_COLUMNS = 4


def draw(outcomes: Outcomes, folder: Path) -> None:
    attacked = [(run, result) for run, result in outcomes if run.attackers]
    for study, group in grouped(attacked, lambda outcome: outcome[0].study).items():
        _aucs(group).savefig(folder / f"auc-{study}.png", dpi=110)
    _estimates(outcomes).savefig(folder / "estimates.png", dpi=110)


def _aucs(outcomes: Outcomes) -> Figure:
    panels = sorted(grouped(outcomes, lambda outcome: (outcome[0].dataset, outcome[0].method)).items())
    rows = -(-len(panels) // _COLUMNS)
    figure = Figure(figsize=(10, 0.5 + 2.1 * rows), layout="constrained")
    for place, (title, group) in enumerate(panels):
        axes = figure.add_subplot(rows, min(_COLUMNS, len(panels)), place + 1)
        for (name, label), colour in zip(DETECTORS.items(), _COLOURS, strict=True):
            means = np.mean([auc_by_round(result, name) for _, result in group], axis=0)
            style = ":" if name == "smallest-report" else "-"
            axes.plot(
                range(1, len(means) + 1),
                means,
                style,
                color=colour,
                label=label,
                linewidth=2.5 if name == "audit" else 1.2,
            )
        axes.set(
            title=", ".join(title),
            xlabel="Round",
            ylabel="" if place % _COLUMNS else "AUC",
            ylim=(-0.03, 1.03),
        )
        axes.locator_params("x", integer=True, nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return figure


def _estimates(outcomes: Outcomes) -> Figure:
    points = [
        (f"M = {run.factor}" if client in result["attackers"] else "Honest", true, estimate)
        for run, result in outcomes
        for client, (true, estimate) in enumerate(zip(result["true"], result["estimated"], strict=True))
    ]
    figure = Figure(figsize=(5.5, 5), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="True size", ylabel="The audit's estimate")
    for (label, group), colour in zip(
        sorted(grouped(points, lambda p: p[0]).items()), _COLOURS, strict=False
    ):
        axes.plot(
            *np.array([point[1:] for point in group], float).T, ".", color=colour, label=label, alpha=0.5
        )
    axes.axline((1, 1), (10, 10), color="black", linewidth=0.8)
    axes.legend(frameon=False)
    return figure
