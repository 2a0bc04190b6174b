"""The figures of the injection and defence experiments."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fedwarden.experiments.jobs import Result


def plot_injection(result: Result, path: Path) -> None:
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    errors, rates, lemma = figure.subplots(1, 3)
    for place, (name, arm) in enumerate(result["arms"].items()):
        low, middle, high = (100 * np.array(curve) for curve in arm["error_by_round"].values())
        rounds, colour = np.arange(1, len(middle) + 1), f"C{place}"
        errors.plot(rounds, middle, color=colour, label=name, linestyle="--" if place == 1 else "-")
        errors.fill_between(rounds, low, high, color=colour, alpha=0.15, linewidth=0)
        if points := arm.get("by_threshold"):
            thresholds = [point["threshold"] for point in points]
            for key, label, style in (("p_d", "P_D", "-"), ("p_fa", "P_FA", ":")):
                rates.plot(
                    thresholds, [p[key] for p in points], style, color=colour, label=f"{name}: {label}"
                )
    errors.set(
        title=f"{result['runs']} runs: median, 10th to 90th percentile",
        xlabel="Round",
        ylabel="Test error, %",
    )
    rates.set(
        title="Votes against, by threshold", xlabel="Multiple of the threshold", ylabel="Share of intervals"
    )
    rates.set_xscale("log", base=2)
    for case in result["lemma"]:
        lemma.semilogx(
            range(1, len(case["settled"]) + 1),
            case["settled"],
            label=f"P_FA {case['p_fa']}, P_D {case['p_d']}",
        )
    lemma.set(
        title="The lemma, simulated", xlabel="Interval", ylabel="Runs with all verdicts right from here on"
    )
    for axes in (errors, rates, lemma):
        axes.legend(frameon=False, fontsize=8)
    figure.savefig(path, dpi=90)


def plot_excess(title: str, cells: Sequence[Result], path: Path) -> None:
    rows, columns = (list(dict.fromkeys(cell[key] for cell in cells)) for key in ("row", "column"))
    excess = np.array([cell["excess"] for cell in cells]).reshape(len(rows), len(columns))
    figure = Figure(figsize=(3 + 1.2 * len(columns), 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(excess, cmap="OrRd", vmin=0, vmax=20, aspect="auto")
    for (row, column), value in np.ndenumerate(excess):
        axes.text(
            column, row, f"{value:.1f}", ha="center", va="center", color="white" if value > 12 else "black"
        )
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_title(f"{title}: excess error, points")
    figure.savefig(path, dpi=90)
