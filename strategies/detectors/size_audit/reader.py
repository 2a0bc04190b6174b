"""Five small fitted networks that read a comparison: does a client overstate, and by how much?

No fixed direction among the marks serves every model. What a mark means depends on its level among the
peers, and on how far the report lies beyond theirs. `fedwarden bench fit-audit` makes the networks.
"""

from functools import cache
from pathlib import Path

import numpy as np

from fedwarden.state_file import State, load_state
from fedwarden.strategies.detectors.size_audit.comparison import Comparison
from fedwarden.strategies.detectors.size_audit.marks import Mark

FITTED = Path(__file__).with_name("reader.zip")
CLEAR = 4.8
"""Scores are scaled so that the median honest client has 0, and about one in 170 is over this."""
_WIDEST = 5
"""Inputs are held within this many standard deviations of those that it was fitted on."""


def inputs(sizes: np.ndarray, marks: np.ndarray, found: Comparison) -> np.ndarray:
    """One row for each client. None depends on the scale of the updates or of the sizes."""
    curves = found.curves
    within = sizes.clip(curves.lowest, curves.highest)
    expected, deviation = curves.at(within)
    beyond = sizes - within
    return np.column_stack(
        [
            np.arcsinh(5 * (marks - expected)),
            np.arcsinh(found.excess / deviation),
            expected[:, Mark.REPETITION :],
            np.arcsinh(found.scores),
            beyond.clip(0),
            beyond.clip(max=0),
            sizes - np.median(sizes[found.fitted]),
            np.full(len(sizes), np.log(found.fitted.sum())),
        ]
    )


def standardised(rows: np.ndarray, reader: State) -> np.ndarray:
    return ((rows - reader["mean"]) / reader["deviation"]).clip(-_WIDEST, _WIDEST)


def read(rows: np.ndarray, reader: State | None = None) -> np.ndarray:
    """Three answers, each by network and by client.

    They are the score, ln M should it be an overstater, and the log odds that its updates were not stretched.
    """
    reader = reader or _fitted()
    units = standardised(rows, reader).astype(np.float32)
    *hidden, (weights, bias) = reader["layers"]
    for hidden_weights, hidden_bias in hidden:
        units = (units @ hidden_weights + hidden_bias).clip(0)
    return np.moveaxis(units @ weights + bias, -1, 0)


@cache
def _fitted() -> State:
    return load_state(FITTED)
