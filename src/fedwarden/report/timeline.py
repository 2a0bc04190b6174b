"""Readings laid out as clients by rounds, at no more detail than a screen can show."""

from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import numpy as np

from fedwarden.report.history import STATUSES, History, Readings

HIGHEST_MULTIPLE = 5
_MOST_STEPS = 125


def squeeze(multiple: np.ndarray) -> np.ndarray:
    """Map multiples of a threshold into [0, 1], with the threshold in the middle."""
    return 1 - 1 / (1 + np.clip(multiple, 0, HIGHEST_MULTIPLE) ** 2)


@dataclass(frozen=True)
class Scores:
    table: np.ndarray
    """Clients by steps. NaN where a client was not scored."""
    scale: Literal["multiple", "margin", "raw"]
    """Each client has a threshold of its own. A score is divided by it where that keeps its sense."""


class Timeline:
    """Several rounds may share a step. It shows their highest reading, so that no spike is lost."""

    def __init__(self, history: History) -> None:
        self.first, self.last = min(history.rounds, default=1), max(history.rounds, default=1)
        self.rounds_per_step = (self.last - self.first) // _MOST_STEPS + 1
        starts = np.arange(self.first, self.last + 1, self.rounds_per_step)
        self.middles = (starts + np.minimum(starts + self.rounds_per_step - 1, self.last)) / 2
        self._shape = (len(history.clients), len(starts))
        self.suspicion = self.scores(history.suspicion, scale="multiple")
        self._status = self.scores(history.status).table

    def scores(self, readings: Readings, scale: Literal["multiple"] | None = None) -> Scores:
        rows, rounds, values, thresholds = readings.columns()
        judged = ~np.isnan(thresholds)
        with np.errstate(invalid="ignore", over="ignore"):
            if not scale and not judged.any():
                return Scores(self._highest(rows, rounds, values), "raw")
            if scale or ((thresholds[judged] > 0).all() and not (values < 0).any()):
                return Scores(self._highest(rows, rounds, values / thresholds), "multiple")
            return Scores(self._highest(rows, rounds, values - thresholds), "margin")

    def spells(self, row: int) -> list[tuple[str, int, int]]:
        """A client's stretches of one status: the status, its first step and its number of steps."""
        spells, start = [], 0
        for status, steps in groupby(np.nan_to_num(self._status[row], nan=-1).astype(int).tolist()):
            length = len(list(steps))
            if status >= 0:
                spells.append((STATUSES[status], start, length))
            start += length
        return spells

    def trace(self, row: int) -> str:
        """A client's suspicion as SVG points, in steps across and 0 to 100 down."""
        depths = (100 - 100 * squeeze(self.suspicion.table[row])).tolist()
        points = [f"{step}.5,{depth:.0f}" for step, depth in enumerate(depths) if depth >= 0]
        # A single point would draw nothing.
        return " ".join(points * 2 if len(points) == 1 else points)

    def _highest(self, rows: np.ndarray, rounds: np.ndarray, values: np.ndarray) -> np.ndarray:
        table = np.full(self._shape, np.nan)
        steps = (rounds - self.first) // self.rounds_per_step
        np.fmax.at(table, (rows.astype(int), steps.astype(int)), values)
        return table
