"""The fitted part: shallow trees that read a comparison. `fedwarden bench fit` makes their file."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fedwarden.strategies.detectors.size_audit.marks import MARKS
from fedwarden.strategies.detectors.trees import Trees

FITTED = Path(__file__).with_name("reader.json")
Inputs = Mapping[str, np.ndarray]
_CLEARLY = 0.3
"""In logs: it leaves a third more weights untouched than its peers lead one to expect."""


def with_settings(inputs: Inputs, same_training: np.ndarray | bool, fixed_steps: np.ndarray | bool) -> Inputs:
    """Only a client that was told to train for whole epochs has no excuse for a short update."""
    short = inputs["too_short"]
    told, fixed = np.full(len(short), same_training), np.full(len(short), fixed_steps)
    return {**inputs, "same_training": told, "fixed_steps": fixed, "unexcused": short * (told & ~fixed)}


def tail(inputs: Inputs, knee: float) -> np.ndarray:
    """Trees level off, but past what the honest hardly ever reach, the odds grow with its square."""
    return 2 * np.log((inputs["unexcused"] / knee).clip(1))


class Reader:
    def __init__(self, fitted: Mapping[str, Any]) -> None:
        self.prior, self.usual, self.bar = fitted["prior"], fitted["usual"], fitted["bar"]
        self._guilt, self._size, self._knee = Trees(fitted), Trees(fitted["size"]), fitted["knee"]

    def log_odds(self, inputs: Inputs) -> np.ndarray:
        """That each client overstates. `usual` is the median honest client's, and `bar` is calibrated."""
        # A site that lacks some labels or inputs leaves their weights alone, and so spans fewer directions.
        lacking = inputs["reach.gap"] < -_CLEARLY
        ordinary = {
            f"{mark}.{view}": np.where(excused, 0, inputs[f"{mark}.{view}"])
            for mark, excused in (("reach", True), ("rank", lacking))
            for view in ("gap", "deviations")
        }
        odds = np.minimum(_sum(self._guilt, inputs), _sum(self._guilt, {**inputs, **ordinary}))
        return odds + tail(inputs, self._knee)

    def log_size(self, inputs: Inputs) -> np.ndarray:
        """If it does, its true size, as a multiple of its report held to the peers' range. It errs low."""
        return np.minimum(_sum(self._size, inputs), inputs["short_size"])

    def cause(self, inputs: Inputs, row: int) -> str:
        """The mark that adds most to one client's odds, in words."""
        gains = self._guilt.causes(np.array([[inputs[name][row] for name in self._guilt.inputs]]))[0]
        gain = dict(zip(self._guilt.inputs, gains, strict=True)).get
        marks = (mark for mark in MARKS if mark != "reach")
        return MARKS[max(marks, key=lambda mark: gain(f"{mark}.deviations", 0) + gain(f"{mark}.gap", 0))]


def _sum(trees: Trees, inputs: Inputs) -> np.ndarray:
    return trees(np.array([inputs[name] for name in trees.inputs]).T)


@cache
def shipped() -> Reader:
    return Reader(json.loads(FITTED.read_bytes()))
