"""A verdict and an estimate. A false flag costs accuracy, so doubt favours the client."""

from dataclasses import dataclass

import numpy as np

from fedwarden.strategies.size_audit.comparison import LENGTHS, Comparison, compare
from fedwarden.strategies.size_audit.marks import Mark
from fedwarden.strategies.size_audit.signatures import (
    REPETITIVE,
    SHORT,
    SIGNATURES,
    log_factor,
    log_factor_by_agreement,
)

_CLEAR = 4.8
_OVERWHELMING = 6.0
_BEYOND_SKEW = 8.5
_BEYOND_ANY_HOSPITAL = 10.0
_SKEW = np.log(4)
_LARGE_FACTOR = np.log(3)
_SMALL_FACTOR = np.log(1.5)
_SMALL_FEDERATION = 8
_FLAGGED_LENIENCY = 0.8
_FOREIGN_REPETITION = 1.0
_DECISIVE_LOG_ODDS = 2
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


@dataclass(frozen=True)
class Profiles:
    """What is known of the compared clients, one row each."""

    sizes: np.ndarray
    """Mean log reported sizes."""
    marks: np.ndarray
    trusted: np.ndarray
    flagged: np.ndarray
    """The last verdicts."""
    certainty: np.ndarray
    """Under 1 for those seen less often than most."""


def judge(clients: Profiles, *, fixed_steps: bool, patterned: bool) -> Judgement:
    """`patterned` says that the updates have the structure of a layer's gradients, and are not mere noise."""
    sizes, marks, trusted = clients.sizes, clients.marks, clients.trusted
    unflagged = trusted & ~clients.flagged
    found = compare(sizes, marks, unflagged if unflagged.sum() > max(2, trusted.sum() / 2) else trusted)
    scores = found.scores * clients.certainty[:, None]
    # An update that is nearly the same in every round comes from a fixed model, not from training.
    foreign = found.excess[:, Mark.REPETITION] > _FOREIGN_REPETITION

    # The largest report is left out, or one liar among equals would make all steps look equal.
    modest = found.fitted & (np.arange(len(sizes)) != np.where(found.fitted, sizes, -1).argmax())
    growth, error = _growth(sizes[modest], marks[modest][:, LENGTHS].mean(axis=1))
    odds_of_epochs = _EPOCH_GROWTH * (growth - _EPOCH_GROWTH / 2) / (error**2 + 0.1**2)
    fixed_steps = fixed_steps or odds_of_epochs < -_DECISIVE_LOG_ODDS

    if fixed_steps:
        fading, error = _growth(sizes[modest], marks[modest, Mark.REPETITION])
        blind = bool(trusted.sum() < _SMALL_FEDERATION or fading + 4 * error > 0)
        signatures = np.full(len(sizes), SIGNATURES.index(REPETITIVE))
        factors = found.excess[:, Mark.LASTING] / (-found.curves.slopes[:, Mark.LASTING]).clip(0.3)
        factors *= foreign | (not blind)
    else:
        blind, signatures = False, scores.argmax(axis=1)
        factors = _log_factors(sizes, marks, found, scores)
    best = scores[np.arange(len(sizes)), signatures]

    short = signatures == SIGNATURES.index(SHORT)
    overstated = _beyond_doubt(clients, found, best, factors, short, foreign, fixed_steps)
    if not fixed_steps and odds_of_epochs <= _DECISIVE_LOG_ODDS:
        overstated &= clients.flagged | ~_explained_by_fixed_steps(sizes, marks, found)
        overstated &= foreign | patterned
    return Judgement(best, signatures, factors, overstated, found.curves.slopes.mean(axis=0), blind)


def _beyond_doubt(
    clients: Profiles,
    found: Comparison,
    scores: np.ndarray,
    factors: np.ndarray,
    short: np.ndarray,
    foreign: np.ndarray,
    fixed_steps: bool,
) -> np.ndarray:
    lenient = np.where(clients.flagged, _FLAGGED_LENIENCY, 1)
    scores, factors = scores / lenient, factors / lenient
    above_typical = clients.sizes - np.median(clients.sizes[clients.trusted])
    sure = (scores > _CLEAR) & (factors > _LARGE_FACTOR)
    if found.fitted.sum() < _SMALL_FEDERATION:
        # A few peers cannot show how odd an honest hospital may be, so the report must stand out too.
        least_report = -_SMALL_FACTOR if found.fitted.sum() >= 4 else _SMALL_FACTOR
        too_short = short & (scores > _OVERWHELMING) & (above_typical > least_report)
        misshapen = (scores > _BEYOND_ANY_HOSPITAL) & (above_typical > _SMALL_FACTOR / 2) & (not fixed_steps)
        sure &= foreign | found.towering | too_short | misshapen
    elif not fixed_steps:
        # Skewed labels bend the shape too, but leave most of the agreement.
        still_agrees = log_factor_by_agreement(clients.marks, found.excess) / lenient < _SKEW
        sure &= short | foreign | ~still_agrees
        sure |= (scores > np.where(short, _OVERWHELMING, _BEYOND_SKEW)) & (factors > _SMALL_FACTOR)
    # With an ordinary report, a foreign update is a matter for the poison tests alone.
    return sure & (~foreign | (above_typical > _SMALL_FACTOR))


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
    unconfirmed = np.clip(found.excess[:, Mark.REPETITION] / 0.3, 0, 1)
    by_shape = np.maximum(by_shape, unconfirmed * (sizes - np.median(sizes[found.fitted])))
    # A towering report that fails is worth no more than a typical one.
    by_shape = np.where(found.towering, (sizes - np.median(sizes[found.fitted])).clip(np.log(6)), by_shape)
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
