"""Compare each client's marks with those of the clients whose reports fit together."""

from dataclasses import dataclass

import numpy as np

from fedwarden.strategies.detectors.size_audit.curves import Curves, Prior
from fedwarden.strategies.detectors.size_audit.marks import Mark
from fedwarden.strategies.detectors.size_audit.signatures import SHORT, SIGNATURES, expectations

_DIRECTIONS = np.array([signature.direction for signature in SIGNATURES])
_SCALES = np.array([signature.scale for signature in SIGNATURES])
LENGTHS = list(SHORT.weights)
_TOWERING, _TOWERING_IN_COMPANY = np.log(3), np.log(5)
_FAR_FROM_THE_CURVES = (1, 0.9, 0.6)
"""The shape of an honest giant strays from the curves by more than their deviations say."""
_FLATTEST_GROWTH = 0.25
_ORDINARY = 3.0
_WILD = 5.0
_REFITS = 3
_PRIOR_CLIENTS = 3


@dataclass(frozen=True)
class Comparison:
    curves: Curves
    fitted: np.ndarray
    towering: np.ndarray
    """Reports far above those of the fitted."""
    excess: np.ndarray
    """Each mark, less what the reported size leads one to expect."""
    scores: np.ndarray
    """Clients by signatures, in standard deviations."""


def compare(sizes: np.ndarray, marks: np.ndarray, eligible: np.ndarray) -> Comparison:
    """Start from the half of the `eligible` that agree best, and take in all who then look ordinary."""
    prior = expectations(np.median(marks[eligible], axis=0))
    # A report far above all others would decide every slope alone.
    second, first = np.sort(sizes[eligible])[-2:]
    alone = sizes > np.where(eligible, second, first) + _TOWERING
    if eligible.sum() > 3:
        eligible = eligible & ~alone
    majority = max(3, eligible.sum() // 2 + 1)
    z = _first_guess(sizes, marks, eligible, majority, prior)
    strangeness = _strangeness(z, z @ _DIRECTIONS.T)
    for refit in range(_REFITS):
        bar = max(_ORDINARY if refit else _ORDINARY - 0.5, np.sort(strangeness[eligible])[majority - 1])
        fitted = eligible & (strangeness <= bar)
        curves = Curves(sizes, marks, fitted, prior)
        expected, deviation = curves.at(sizes)
        z = (marks - expected) / deviation
        scores = z @ _DIRECTIONS.T
        # Marks go together only in some federations, so each signature gets its own scale.
        squares = np.square(scores.clip(-_ORDINARY, _ORDINARY)) * fitted[:, None]
        scores /= np.sqrt(
            (squares.sum(axis=0) - squares + _PRIOR_CLIENTS)
            / (fitted.sum() - fitted + _PRIOR_CLIENTS)[:, None]
        )
        towering = alone | (sizes > curves.highest + _TOWERING_IN_COMPANY)
        scores[towering, 1:] *= _FAR_FROM_THE_CURVES
        scores[:, 0] = np.maximum(scores[:, 0], _short_beyond_the_peers(sizes, marks, curves))
        strangeness = _strangeness(z, scores)
    scores *= np.where(towering[:, None], 1, _SCALES)
    scores[:, 1:] -= _raggedness(z)[:, None]
    return Comparison(curves, fitted, towering, marks - expected, scores)


def _strangeness(z: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """An understater or a poisoner matches no signature, and must not bend the curves either."""
    return np.maximum(scores.max(axis=1), np.abs(z).max(axis=1) * _ORDINARY / _WILD)


def _raggedness(z: np.ndarray) -> np.ndarray:
    """An honest epoch may end on a batch of one or two, whose full step is a new spike in each round."""
    return np.minimum(z[:, Mark.FRESH], -np.maximum(z[:, Mark.EVENNESS], z[:, Mark.REPETITION])).clip(0)


def _first_guess(
    sizes: np.ndarray, marks: np.ndarray, eligible: np.ndarray, majority: int, prior: Prior
) -> np.ndarray:
    """Deviations from lines by least trimmed squares, which a minority cannot bend from any distance."""
    steps = np.linspace(-4, 4, 33)[:, None]
    slopes = prior.slope + steps * prior.slope_deviation
    residuals = marks - slopes[:, None, :] * sizes[:, None]
    residuals -= np.median(residuals[:, eligible], axis=1, keepdims=True)
    closest = np.sort(np.abs(residuals[:, eligible]), axis=1)[:, :majority]
    cost = majority * np.log(np.square(closest).mean(axis=1) + (prior.scatter / 3) ** 2) + steps**2
    best, columns = cost.argmin(axis=0), np.arange(len(Mark))
    scatter = np.hypot(1.5 * closest[best, -1, columns], prior.scatter / 2)
    return residuals[best, :, columns].T / scatter


def _short_beyond_the_peers(sizes: np.ndarray, marks: np.ndarray, curves: Curves) -> np.ndarray:
    """For reports above all others a bound is surer than a curve: length must show the flattest growth."""
    beyond = sizes - curves.highest
    at_edge, deviation = curves.at(np.minimum(sizes, curves.highest))
    short = (at_edge + _FLATTEST_GROWTH * beyond[:, None] - marks) / deviation
    return np.where(beyond > 0, short[:, LENGTHS].mean(axis=1), -np.inf)
