"""The page's charts, as inline SVG.

No text from a run reaches matplotlib, which would read `$` as mathematics and lacks many scripts:
titles and legends are HTML.
"""

import io
import threading
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from fedwarden.report.clients import Client
from fedwarden.report.history import History
from fedwarden.report.timeline import HIGHEST_MULTIPLE, Scores, Timeline, squeeze

WIDE, SQUARE = (790, 165), (260, 235)
"""Sizes in points."""

COLOURS = {"ink": "#1c2733", "alarm": "#c62828", "repair": "#12805c", "crowd": "#7d9cb8", "line": "#1f5f99"}
_CROWD_COLOURS = {"excluded": "#d9453f", "overstated": "#eda020", "other": COLOURS["crowd"]}
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#b8c2cc",
    "axes.labelcolor": "#566372",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ecf0",
    "xtick.color": "#b8c2cc",
    "xtick.labelcolor": "#566372",
    "ytick.labelcolor": "#566372",
    "ytick.left": False,
}
_LARGEST = 1e30  # matplotlib's own arithmetic overflows near the largest float
_style_is_global = threading.Lock()
_P = ParamSpec("_P")


def _chart(
    draw: Callable[Concatenate[Axes, _P], None],
) -> Callable[Concatenate[tuple[int, int], _P], Markup]:
    """Turn a function that draws on axes into one that takes a size and gives SVG."""

    @wraps(draw)
    def svg(size: tuple[int, int], /, *args: _P.args, **kwargs: _P.kwargs) -> Markup:
        width, height = size
        document = io.StringIO()
        with _style_is_global, matplotlib.style.context(["default", _STYLE]):
            figure = Figure(figsize=(width / 72, height / 72))
            # Fixed margins: a layout engine would draw everything twice.
            box = (46 / width, 32 / height, 1 - 60 / width, 1 - 42 / height)
            draw(figure.add_axes(box), *args, **kwargs)
            figure.savefig(document, format="svg", transparent=True)
        drawing = document.getvalue().partition("</metadata>")[2]
        return Markup(f'<svg class="chart" viewBox="0 0 {width} {height}">{drawing}')

    return svg


@_chart
def metric(axes: Axes, values: dict[int, float], history: History, timeline: Timeline, percent: bool) -> None:
    rounds, heights = np.array(sorted(values.items())).T
    heights = np.where(np.abs(heights) < _LARGEST, heights, np.nan)
    marker = "o" if len(rounds) <= 60 else ""
    axes.plot(rounds, heights, color=COLOURS["line"], linewidth=1.6, marker=marker, markersize=2.5)
    by_round = axes.get_xaxis_transform()
    excluded, repaired = history.rounds_with("excluded"), history.rounds_with("repaired")
    strength = 0.8 if len(excluded) < 10 else 0.25
    axes.vlines(excluded, 0, 1, transform=by_round, color=COLOURS["alarm"], linewidth=0.8, alpha=strength)
    for marked, height, shape, colour in ((excluded, 1, "v", "alarm"), (repaired, 0, "^", "repair")):
        heights = np.full(len(marked), height)
        axes.plot(marked, heights, shape, transform=by_round, color=COLOURS[colour], clip_on=False, zorder=4)
    if percent:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    _rounds_across(axes, timeline)


@_chart
def scores(axes: Axes, scores: Scores, clients: list[Client], timeline: Timeline) -> None:
    if scores.scale == "multiple":
        table = squeeze(scores.table)
        ticks = {0: "0", 0.5: "0.5×", 1: "1×", 2: "2×", HIGHEST_MULTIPLE: f"≥ {HIGHEST_MULTIPLE}×"}
        axes.set_yticks(squeeze(np.array(list(ticks))), list(ticks.values()))
        axes.set_ylim(0, 1.02)
    else:
        usual = scores.table[np.abs(scores.table) < _LARGEST]
        table = np.clip(scores.table, usual.min(initial=0), usual.max(initial=0))
        _scale_for(axes, np.abs(usual[usual != 0]))
    if scores.scale != "raw":
        threshold = 0.5 if scores.scale == "multiple" else 0
        axes.axhline(threshold, color=COLOURS["ink"], linewidth=0.9, linestyle=(0, (4, 3)), zorder=3)
    for colour, crowd in crowds(clients).items():
        members = table[[client.trail.row for client in crowd]]
        low, high = np.fmin.reduce(members), np.fmax.reduce(members)
        axes.fill_between(timeline.middles, low, high, color=colour, alpha=0.4 if crowd[0].flagged else 0.8)
    for client in reversed(clients):
        if client.colour:
            heights = table[client.trail.row]
            scored = ~np.isnan(heights)
            axes.plot(
                timeline.middles[scored],
                heights[scored],
                color=client.colour,
                linewidth=1.5 if client.flagged else 1,
                marker="." if scored.sum() < 8 else "",
            )
    _rounds_across(axes, timeline)


@_chart
def sizes(axes: Axes, clients: list[Client]) -> None:
    pairs = [(client.verdict.estimated_size, client.verdict.reported_size) for client in reversed(clients)]
    points = np.clip(np.array(pairs, dtype=float), 1, _LARGEST)
    colours = [client.colour or _crowd_colour(client) for client in reversed(clients)]
    limits = (points.min() / 2, points.max() * 2)
    axes.plot(limits, limits, color=COLOURS["ink"], linewidth=0.9, linestyle=(0, (4, 3)))
    area = 55 if len(clients) < 30 else 20
    axes.scatter(points[:, 0], points[:, 1], s=area, c=colours, edgecolors="white", linewidths=0.5, zorder=3)
    axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits)
    axes.set(xlabel="Size estimated from the updates", ylabel="Size reported")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if limits[1] < 300 * limits[0] else (1,)))
        axis.set_major_formatter(EngFormatter(sep=""))
        axis.set_minor_locator(NullLocator())
    axes.grid(axis="x")


def panel(count: int) -> tuple[int, int]:
    """The size of each of `count` charts that stand up to three in a row."""
    return {1: WIDE, 2: (385, 160)}.get(count, (250, 160))


def crowds(clients: list[Client]) -> dict[str, list[Client]]:
    """The clients without a line of their own, by the colour of the band that spans them."""
    groups: dict[str, list[Client]] = {}
    for client in clients:
        if not client.colour:
            groups.setdefault(_crowd_colour(client), []).append(client)
    return groups


def _crowd_colour(client: Client) -> str:
    return _CROWD_COLOURS[client.group]


def _scale_for(axes: Axes, magnitudes: np.ndarray) -> None:
    """Turn logarithmic where one wild score would press all the others onto the threshold."""
    if magnitudes.size and magnitudes.max() > 30 * np.median(magnitudes):
        axes.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(np.median(magnitudes))))
        axes.locator_params(axis="y", numticks=7)
        axes.yaxis.set_major_formatter("{x:g}")
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5))


def _rounds_across(axes: Axes, timeline: Timeline) -> None:
    axes.set_xlim(timeline.first - 0.5, timeline.last + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.set_xlabel("Round", labelpad=2)
