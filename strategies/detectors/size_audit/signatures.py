"""What honest marks look like, and roughly how each way to overstate departs from them.

The signatures keep overstaters out of the curves, and put a finding into words. The reader gives the verdict.
"""

from dataclasses import dataclass

import numpy as np

from fedwarden.strategies.detectors.size_audit.curves import Prior
from fedwarden.strategies.detectors.size_audit.marks import END_MARKS, Mark


@dataclass(frozen=True)
class Signature:
    """A direction among the marks, in standard deviations above what the reported size predicts."""

    sign: str
    weights: dict[Mark, float]
    scale: float = 1
    """Honest clients stray further in some directions than in others. This makes their odds alike."""

    @property
    def direction(self) -> np.ndarray:
        direction = np.array([self.weights.get(mark, 0.0) for mark in Mark])
        return direction / np.linalg.norm(direction)


SHORT = Signature("are too short for so many steps", {Mark.LENGTH: -1, Mark.WHITE_LENGTH: -1})
NOISY = Signature(
    "agree too little with the others' and touch too few weights",
    {
        Mark.AGREEMENT: -0.45,
        Mark.OUTPUT_DRIFT: -0.4,
        Mark.REACH: -0.35,
        Mark.INPUT_REPETITION: -0.3,
        Mark.REPETITION: -0.2,
        Mark.RANK: -0.15,
        Mark.FRESH: 0.15,
    },
    scale=1.3,
)
REPETITIVE = Signature(
    "repeat too much of the same noise in every round",
    {
        Mark.LASTING: 0.5,
        Mark.REPETITION: 0.4,
        Mark.OUTPUT_REPETITION: 0.2,
        Mark.AGREEMENT: -0.55,
        Mark.RANK: -0.2,
    },
)
NARROW = Signature(
    "are long but span too few directions",
    {Mark.RANK: -0.55, Mark.OUTPUT_RANK: -0.6, Mark.OUTPUT_LENGTH: -0.3, Mark.LASTING: 0.3, Mark.REACH: -0.2},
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
    Mark.RANK: (0.27, 0.08, 0.06),
    Mark.REACH: (0.1, 0.15, 0.06),
    Mark.EVENNESS: (0.03, 0.05, 0.04),
    Mark.INPUT_REPETITION: (0.05, 0.04, 0.04),
    Mark.OUTPUT_REPETITION: (0.03, 0.04, 0.04),
    Mark.OUTPUT_LENGTH: (0.2, 0.2, 0.1),
    Mark.OUTPUT_RANK: (0.3, 0.08, 0.1),
    Mark.OUTPUT_DRIFT: (0.01, 0.03, 0.03),
}
_AGREEMENT_POWER = 0.4
"""Agreement grows as this power of the size: a little under the square root of pure averaging."""


def expectations(typical: np.ndarray) -> Prior:
    """For a federation whose typical client has these marks."""
    slope, deviation, scatter = np.array([_TYPICAL[mark] for mark in Mark]).T
    agreement = max(typical[Mark.AGREEMENT], 0)
    slope[Mark.AGREEMENT] += _AGREEMENT_POWER * agreement
    deviation[Mark.AGREEMENT] += 0.15 * agreement
    # More data flattens a spectrum only as far as it is not flat already.
    for mark in (Mark.RANK, Mark.OUTPUT_RANK):
        slope[mark] -= np.clip(0.18 * typical[mark], -0.05, slope[mark])
    slope[[mark for mark in END_MARKS if not typical[mark]]] = 0
    return Prior(slope, deviation, scatter)
