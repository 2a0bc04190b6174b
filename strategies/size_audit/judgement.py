"""A verdict and an estimate. A false flag costs accuracy, so doubt favours the client."""

from dataclasses import dataclass

import numpy as np

from fedwarden.strategies.size_audit.comparison import LENGTHS, TOWERING, Comparison, compare
from fedwarden.strategies.size_audit.marks import Mark
from fedwarden.strategies.size_audit.signatures import REPETITIVE, SHORT, SIGNATURES, log_factor

_CLEAR = 4.5
_OVERWHELMING = 6.0
_LARGE_FACTOR = np.log(3)
_SMALL_FACTOR = np.log(1.5)
_SMALL_FEDERATION = 8
_FLAGGED_LENIENCY = 0.75
_FOREIGN_REPETITION = 1.0
_EPOCH_GROWTH = 0.4
"""The slope of log length against log size under whole epochs. Under fixed steps it is about 0."""


@dataclass(frozen=True)
class Judgement:
    scores: np.ndarray
    signatures: np.ndarray
    """The index of the signature that gave the score."""
    log_factors: np.ndarray
    """The log of reported over estimated size."""
    overstated: np.ndarray
    slopes: np.ndarray
    """Of each mark against log size."""
    blind: bool
    """The updates do not go with the sizes at all."""


def judge(
    sizes: np.ndarray,
    marks: np.ndarray,
    eligible: np.ndarray,
    flagged: np.ndarray,
    certainty: np.ndarray,
    steps_known_fixed: bool,
) -> Judgement:
    """`sizes` are logs. `flagged` is the last verdict; `certainty` is under 1 for the seldom seen."""
    unflagged = eligible & ~flagged
    found = compare(sizes, marks, unflagged if unflagged.sum() > max(2, eligible.sum() / 2) else eligible)
    scores = found.scores * certainty[:, None]
    small = eligible.sum() < _SMALL_FEDERATION
    # An update that is nearly the same in every round comes from a fixed model, not from training.
    foreign = found.excess[:, Mark.REPETITION] > _FOREIGN_REPETITION

    # The largest report is left out, or one liar among equals would make all steps look equal.
    modest = found.fitted & (np.arange(len(sizes)) != np.where(found.fitted, sizes, -1).argmax())
    growth, error = _growth(sizes[modest], marks[modest][:, LENGTHS].mean(axis=1))
    log_odds = _EPOCH_GROWTH * (growth - _EPOCH_GROWTH / 2) / (error**2 + 0.1**2)
    fixed_steps, whole_epochs = steps_known_fixed or log_odds < -2, log_odds > 2

    if fixed_steps:
        fading, error = _growth(sizes[modest], marks[modest, Mark.REPETITION])
        blind = small or fading + 4 * error > 0
        signatures = np.full(len(sizes), SIGNATURES.index(REPETITIVE))
        factors = found.excess[:, Mark.LASTING] / (-found.curves.slopes[:, Mark.LASTING]).clip(0.3)
        factors *= foreign | (not blind)
    else:
        blind, signatures = False, scores.argmax(axis=1)
        factors = _log_factors(sizes, marks, found, scores)
    best = scores[np.arange(len(sizes)), signatures]
    short = signatures == SIGNATURES.index(SHORT)

    lenient = np.where(flagged, _FLAGGED_LENIENCY, 1)
    overstated = (best > _CLEAR * lenient) & (factors > _LARGE_FACTOR * lenient)
    if not (small or fixed_steps):
        overwhelming = np.where(short, _CLEAR + 0.5, _OVERWHELMING)
        overstated |= (best > overwhelming * lenient) & (factors > _SMALL_FACTOR * lenient)
    above_typical = sizes - np.median(sizes[eligible])
    if small:  # Four peers cannot show how odd an honest hospital may be, so the report must stand out too.
        towering = sizes > found.curves.highest + TOWERING
        overstated &= (
            foreign | towering | (short & (best > _OVERWHELMING * lenient) & (above_typical > -_SMALL_FACTOR))
        )
    # With an ordinary report, a foreign update is a matter for the poison tests alone.
    overstated &= ~foreign | (above_typical > _SMALL_FACTOR)
    if not (fixed_steps or whole_epochs):
        overstated &= flagged | ~_explained_by_fixed_steps(sizes, marks, found)
    return Judgement(best, signatures, factors, overstated, found.curves.slopes.mean(axis=0), bool(blind))


def _growth(sizes: np.ndarray, mark: np.ndarray) -> tuple[float, float]:
    """The least-squares slope, and its standard error."""
    sizes, mark = sizes - sizes.mean(), mark - mark.mean()
    spread = sizes @ sizes + 1e-9
    slope = sizes @ mark / spread
    variance = (np.square(mark - slope * sizes).sum() + 2 * 0.06**2) / len(sizes)
    return slope, np.sqrt(variance / spread)


def _log_factors(sizes: np.ndarray, marks: np.ndarray, found: Comparison, scores: np.ndarray) -> np.ndarray:
    """By the length of the updates, unless their shape shows that the length was made up."""
    within = np.minimum(sizes, found.curves.highest)
    shortfall = (found.curves.at(within)[0] - marks)[:, LENGTHS].mean(axis=1)
    by_length = sizes - within + shortfall / found.curves.slopes[:, LENGTHS].mean(axis=1).clip(0.3)
    shape_score = scores[:, 1:].max(axis=1)
    by_shape = log_factor(shape_score.clip(1), marks, found.excess, found.curves.scatter)
    # Few steps change the shape too, by more than the regression allows for.
    by_shape = np.where(scores[:, 0] > _CLEAR, by_shape.clip(max=2), by_shape)
    # Updates that repeat far more than the others' confirm nothing beyond a typical size, however long.
    unconfirmed = (sizes - np.median(sizes[found.fitted])) * (found.excess[:, Mark.REPETITION] / 0.3).clip(
        0, 1
    )
    by_shape = np.maximum(by_shape, unconfirmed)
    return np.where(shape_score > _CLEAR * _FLAGGED_LENIENCY, np.maximum(by_length, by_shape), by_length)


def _explained_by_fixed_steps(sizes: np.ndarray, marks: np.ndarray, found: Comparison) -> np.ndarray:
    """Where the peers are all of one size, they cannot show whether steps go with size.

    With fixed steps a larger client moves no further than they do, but meets other examples in each round, so
    that its updates repeat less than theirs.
    """
    typical = np.median(marks[found.fitted], axis=0)
    repeats = (typical[Mark.REPETITION] > 0.1) & (marks[:, Mark.REPETITION] > 0.7 * typical[Mark.REPETITION])
    further = marks[:, Mark.LENGTH] > typical[Mark.LENGTH] + 0.4
    larger = sizes > found.curves.highest + np.log(1.3)
    smaller = sizes < found.curves.lowest - np.log(1.3)
    return smaller | (larger & ~repeats & ~further)
