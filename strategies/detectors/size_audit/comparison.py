"""Each client's marks beside those that its peers lead one to expect of the size that it reports."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedwarden.strategies.detectors.geometry import median
from fedwarden.strategies.detectors.size_audit.marks import LENGTHS, MARKS, MOST_PEERS
from fedwarden.strategies.detectors.size_audit.profiles import Profiles

CONTEXT = [list(MARKS).index(name) for name in ("repetition", "agreement", "rank", "reach")]
"""The marks whose levels tell how steeply all marks should grow with size."""

_FAR = np.log(10)
"""Marks are straight for about a tenfold stretch of size. A peer that far off counts half, and a report is
tested as at most that far above the largest peer's."""
_STRANGE = 3
"""A peer counts half where its marks stray this many times as much as is usual, in variance."""
_REFITS = 3
"""The peers' weights have settled by then."""


def compare(profiles: Profiles, prior: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The reader's inputs by name, and each log size held to the range of the peers'.

    For each client and mark, a Bayesian line goes through the other peers. The fitted `prior` lets five
    clients suffice. No input depends on the scale of the updates or of the sizes. A mark's `gap` is from the
    line at the size so held, and its `deviations` are from the line at the report.
    """
    sizes, marks, peers = profiles.sizes, profiles.marks, np.flatnonzero(profiles.peers)[:MOST_PEERS]
    usual_slope = np.array(prior["slope"]) @ [1, *median(marks[peers])[CONTEXT]]
    x, y, others = sizes[peers], marks[peers], np.arange(len(sizes))[:, None] != peers

    # Start from the prior's slopes and from medians, which a minority cannot bend from any distance.
    residuals = y - np.outer(x, usual_slope)
    residuals -= median(residuals)
    scatter = np.hypot(median(np.abs(residuals)), prior["scatter"])
    strangeness = np.square(residuals / scatter).mean(axis=1)
    for _ in range(_REFITS):
        trust = 1 / (1 + (strangeness / _STRANGE / max(1, median(strangeness))) ** 4)
        sound = others & (trust >= 0.5)
        within = sizes.clip(np.where(sound, x, np.inf).min(axis=1), np.where(sound, x, -np.inf).max(axis=1))
        weights = others * trust / (1 + np.square((within[:, None] - x) / _FAR))
        shares = weights / weights.sum(axis=1, keepdims=True)
        count = 1 / np.square(shares).sum(axis=1, keepdims=True)
        middle, level = (shares @ x)[:, None], shares @ y
        spread = count * (shares * np.square(x - middle)).sum(axis=1, keepdims=True)
        joint = count * (shares * (x - middle)) @ y
        firmness = np.square(scatter / prior["slope_deviation"])
        slope = (joint + firmness * usual_slope) / (spread + firmness)
        squares = count * (shares @ np.square(y) - np.square(level)) - slope * (2 * joint - slope * spread)
        scatter = np.sqrt((squares.clip(0) + np.square(prior["scatter"])) / count)
        beyond = np.minimum(sizes - within, _FAR)[:, None]
        offset = within[:, None] + beyond - middle
        excess = marks - level - slope * offset
        deviations = excess / scatter / np.sqrt(1 + 1 / count + np.square(offset) / (spread + firmness))
        strangeness = np.square(deviations[peers]).mean(axis=1)

    inputs = {"beyond": beyond, "offset": offset, "peers": count, "spread": spread, "rounds": profiles.rounds}
    inputs["usual_repetition"] = level[:, CONTEXT[0]]
    for at, mark in enumerate(MARKS):
        inputs[f"{mark}.deviations"] = deviations[:, at]
        inputs[f"{mark}.gap"] = excess[:, at] + slope[:, at] * beyond[:, 0]
        if mark in ("length", "agreement", "repetition"):
            inputs |= {f"{mark}.scatter": scatter[:, at], f"{mark}.slope": slope[:, at]}
    # The lengths pooled, and the other marks pooled, each weighted by how well it tells size here.
    telling, of_length = slope / scatter, np.arange(len(MARKS)) < len(LENGTHS)
    for name, group in (("short", telling * of_length), ("small", telling * ~of_length)):
        inputs[f"too_{name}"] = -(group * deviations).sum(axis=1) / np.linalg.norm(group, axis=1)
        factor = -(group * excess / scatter).sum(axis=1) / (1 + np.square(group).sum(axis=1))
        inputs |= {f"{name}_factor": factor, f"{name}_size": beyond[:, 0] - factor}
    inputs["likeness"] = inputs["too_small"] / (1 + np.linalg.norm(deviations * ~of_length, axis=1))
    present = len(profiles.clients)
    return {name: values.ravel()[:present] for name, values in inputs.items()}, within[:present]
