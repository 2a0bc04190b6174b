"""The audit's fitted numbers: what honest marks look like, and how each way to overstate departs from them.

They come from runs on seeds 0 to 9 of dense, convolutional and recurrent models under Adam and SGD.
"""

from dataclasses import dataclass

import numpy as np

from fedwarden.strategies.size_audit.curves import Prior
from fedwarden.strategies.size_audit.marks import Mark


@dataclass(frozen=True)
class Signature:
    """A direction among the marks, in standard deviations above what the reported size predicts."""

    sign: str
    weights: dict[Mark, float]

    @property
    def direction(self) -> np.ndarray:
        direction = np.array([self.weights.get(mark, 0.0) for mark in Mark])
        return direction / np.linalg.norm(direction)


SHORT = Signature("are too short for so many steps", {Mark.LENGTH: -1, Mark.WHITE_LENGTH: -1})
NOISY = Signature(
    "agree too little with the others' and touch too few weights",
    {Mark.AGREEMENT: -0.7, Mark.REACH: -0.6, Mark.REPETITION: -0.4, Mark.WHITE_LENGTH: -0.1},
)
REPETITIVE = Signature(
    "repeat too much of the same noise in every round",
    {Mark.LASTING: 0.6, Mark.REPETITION: 0.6, Mark.AGREEMENT: -0.4, Mark.REACH: -0.1},
)
NARROW = Signature(
    "are long but span too few directions",
    {Mark.RANK: -0.7, Mark.LASTING: 0.6, Mark.REACH: -0.3, Mark.AGREEMENT: -0.2},
)
SIGNATURES = (SHORT, NOISY, REPETITIVE, NARROW)

# The slope against log size under whole epochs, its deviation, and the scatter of honest clients.
_TYPICAL = {
    Mark.LENGTH: (0.45, 0.15, 0.06),
    Mark.WHITE_LENGTH: (0.55, 0.2, 0.06),
    Mark.FRESH: (0.55, 0.2, 0.07),
    Mark.LASTING: (0.48, 0.15, 0.08),
    Mark.REPETITION: (0.02, 0.06, 0.04),
    Mark.AGREEMENT: (0.0, 0.01, 0.012),
    Mark.RANK: (0.15, 0.12, 0.06),
    Mark.REACH: (0.1, 0.15, 0.06),
    Mark.EVENNESS: (0.03, 0.05, 0.04),
}
_AGREEMENT_POWER = 0.4
"""Agreement grows as this power of the size: a little under the square root of pure averaging."""


def expectations(agreement: float) -> Prior:
    """For a federation whose typical client has this agreement."""
    slope, deviation, scatter = np.array([_TYPICAL[mark] for mark in Mark]).T
    slope[Mark.AGREEMENT] += _AGREEMENT_POWER * max(agreement, 0)
    deviation[Mark.AGREEMENT] += 0.15 * max(agreement, 0)
    return Prior(slope, deviation, scatter)


def log_factor(score: np.ndarray, marks: np.ndarray, excess: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """ln M for a client whose updates have a false shape: a regression on overstaters with M = 2 and 10."""
    agreement = marks[:, Mark.AGREEMENT]
    lost = np.log(((agreement - excess[:, Mark.AGREEMENT]).clip(0) + 0.02) / (agreement.clip(0) + 0.02))
    diversity = np.log(scatter[:, Mark.RANK] / _TYPICAL[Mark.RANK][2])
    return 1.25 * np.log(score) + 1.1 * lost + 0.8 * diversity - 0.5 * excess[:, Mark.WHITE_LENGTH] - 1.05
