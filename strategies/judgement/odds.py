"""How the readings combine: fitted odds that a client poisons, and the calibrated bars on them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.geometry import median
from fedwarden.strategies.detectors.trees import Trees
from fedwarden.strategies.judgement.history import input_names, inputs_from

FITTED = Path(__file__).with_name("fitted.json")


@dataclass(frozen=True)
class Bars:
    """Each is a quantile of honest clients in `fedwarden bench fit`. The first three are log-odds."""

    usual: float
    bound: float
    """Here an update may have the usual length, and each further unit divides that by e."""
    accuse: float
    longest: float
    """No update counts for more than this many usual lengths."""
    gross: float
    """A ΔU of this many times the usual, in an update as many times as long, is suspect by itself."""


class Odds:
    def __init__(self, fitted: Mapping[str, Any]) -> None:
        self.bars, self._readings = Bars(**fitted["bars"]), dict[str, list[str]]()
        for detector, key in (name.split(".") for name in fitted["readings"]):
            self._readings.setdefault(detector, []).append(key)
        self.trees = Trees({**fitted, "inputs": input_names(fitted["readings"])})

    def inputs(
        self, memory: State, heard: Mapping[int, Mapping[str, Evidence]], sizes: np.ndarray, peers: np.ndarray
    ) -> np.ndarray:
        """A row for each client. `sizes` are multiples of the median."""
        return inputs_from(memory, list(heard), self._table(heard), sizes, peers)

    def _table(self, heard: Mapping[int, Mapping[str, Evidence]]) -> np.ndarray:
        parts = []
        for name, keys in self._readings.items():
            read, missing = itemgetter(*keys), (np.nan,) * len(keys)
            found = (one[name].readings if name in one else None for one in heard.values())
            parts.append(
                np.array([read(readings) if readings else missing for readings in found], np.float32)
            )
        return np.column_stack(parts)

    def of(self, clients: Sequence[int], inputs: np.ndarray) -> np.ndarray:
        """Log-odds. Most clients are honest, so where the median one looks guilty all are marked down."""
        odds = self.trees(inputs)
        return odds - max(0, median(odds) - (self.bars.usual + self.bars.bound) / 2)

    def drivers(self, row: np.ndarray) -> list[str]:
        """The detectors that add the most to one client's odds, the strongest first."""
        totals: dict[str, float] = {}
        for name, gain in zip(self.trees.inputs, self.trees.causes(row[None])[0].tolist(), strict=True):
            detector = name.partition(".")[0]
            totals[detector] = totals.get(detector, 0) + gain
        return sorted((name for name in totals if totals[name] > 0), key=totals.__getitem__, reverse=True)


@cache
def shipped() -> Odds:
    return Odds(json.loads(FITTED.read_bytes()))
