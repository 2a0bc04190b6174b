"""A verdict and an estimate. A false flag costs accuracy, so doubt favours the client."""

from dataclasses import dataclass, replace

import numpy as np

from fedwarden.strategies.detectors.size_audit.comparison import LENGTHS, Comparison, compare
from fedwarden.strategies.detectors.size_audit.marks import Mark
from fedwarden.strategies.detectors.size_audit.reader import CLEAR, inputs, read
from fedwarden.strategies.detectors.size_audit.signatures import REPETITIVE, SHORT, SIGNATURES

_OVERWHELMING, _BESIDE_THE_READER = 6.0, 10.0
"""The bars for length alone: where the reader cannot be asked, and where it has its say too."""
_LARGE_FACTOR = np.log(3)
_SMALL_FACTOR = np.log(1.5)
_ROUGH = 0.3
_SMALL_FEDERATION = 8
_AMONG_FEW = 0.8
_FLAGGED_LENIENCY = 0.75
_PAST = 0.5
"""The share of a client's earlier readings in its score. Marks blur once the model has settled."""
_FOREIGN_REPETITION = 1.0
_CLEAR_AGREEMENT = 0.25
_DECISIVE_LOG_ODDS = 2
_EPOCH_GROWTH = 0.4
"""The slope of log length against log size under whole epochs. Under fixed steps it is about 0."""


@dataclass(frozen=True)
class Judgement:
    scores: np.ndarray
    signatures: np.ndarray
    """The index of the signature that fits best."""
    log_factors: np.ndarray
    """The log of reported over estimated size."""
    overstated: np.ndarray
    slopes: np.ndarray
    """Of each mark against log size."""
    readings: np.ndarray | None = None
    """The reader's scores of this round alone, where it was asked."""
    stepped: np.ndarray | None = None
    """Whose updates owe their length to steps, and not to stretching."""
    blind: bool = False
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
    readings: np.ndarray
    """The mean of each one's earlier readings for its present report, or NaN."""

    @property
    def above_typical(self) -> np.ndarray:
        return self.sizes - np.median(self.sizes[self.trusted])

    @property
    def leniency(self) -> np.ndarray:
        return np.where(self.flagged, _FLAGGED_LENIENCY, 1)


def judge(clients: Profiles, *, fixed_steps: bool, patterned: bool) -> Judgement:
    """`patterned` says that the updates have the structure of a layer's gradients, and are not mere noise."""
    sizes, marks, trusted = clients.sizes, clients.marks, clients.trusted
    unflagged = trusted & ~clients.flagged
    found = compare(sizes, marks, unflagged if unflagged.sum() > max(2, trusted.sum() / 2) else trusted)
    # An update that is nearly the same in every round comes from a fixed model, not from training.
    foreign = found.excess[:, Mark.REPETITION] > _FOREIGN_REPETITION

    # The largest report is left out, or one liar among equals would make all steps look equal.
    modest = found.fitted & (np.arange(len(sizes)) != np.where(found.fitted, sizes, -1).argmax())
    growth, error = _growth(sizes[modest], marks[modest][:, LENGTHS].mean(axis=1))
    odds_of_epochs = _EPOCH_GROWTH * (growth - _EPOCH_GROWTH / 2) / (error**2 + 0.1**2)

    # With an ordinary report, a foreign update is a matter for the poison tests alone.
    open_to_doubt = ~foreign | (clients.above_typical > _SMALL_FACTOR)
    if fixed_steps or odds_of_epochs < -_DECISIVE_LOG_ODDS:
        judgement = _by_repetition(clients, found, modest, foreign)
    else:
        judgement = _by_length(clients, found, _BESIDE_THE_READER if patterned else _OVERWHELMING)
        if patterned:
            judgement = _by_the_reader(clients, found, judgement)
        judgement = _with_hollow_reports(clients, found, judgement, foreign, patterned)
        if odds_of_epochs <= _DECISIVE_LOG_ODDS:
            open_to_doubt &= clients.flagged | ~_explained_by_fixed_steps(sizes, marks, found)
            open_to_doubt &= foreign | patterned
    return replace(judgement, overstated=judgement.overstated & open_to_doubt)


def _by_repetition(
    clients: Profiles, found: Comparison, modest: np.ndarray, foreign: np.ndarray
) -> Judgement:
    """Under fixed steps a small client meets the same examples in every round, and a large one does not."""
    fading, error = _growth(clients.sizes[modest], clients.marks[modest, Mark.REPETITION])
    blind = bool(clients.trusted.sum() < _SMALL_FEDERATION or fading + 4 * error > 0)
    signature, slopes = SIGNATURES.index(REPETITIVE), found.curves.slopes
    scores = found.scores[:, signature] * clients.certainty
    factors = found.excess[:, Mark.LASTING] / (-slopes[:, Mark.LASTING]).clip(0.3) * (foreign | (not blind))
    sure = (scores > CLEAR * clients.leniency) & (factors > _LARGE_FACTOR * clients.leniency)
    sure &= foreign | found.towering | (found.fitted.sum() >= _SMALL_FEDERATION)
    return Judgement(scores, np.full(len(scores), signature), factors, sure, slopes.mean(axis=0), blind=blind)


def _by_length(clients: Profiles, found: Comparison, bar: float) -> Judgement:
    sizes, curves = clients.sizes, found.curves
    within = np.minimum(sizes, curves.highest)
    shortfall = (curves.at(within)[0] - clients.marks)[:, LENGTHS].mean(axis=1)
    factors = sizes - within + shortfall / curves.slopes[:, LENGTHS].mean(axis=1).clip(0.3)
    scores = found.scores[:, SIGNATURES.index(SHORT)] * clients.certainty
    sure = (scores > bar * clients.leniency) & (factors > _SMALL_FACTOR)
    if found.fitted.sum() < _SMALL_FEDERATION:
        # A few peers cannot show how short an honest update may be, so the report must not be a small one.
        sure &= clients.above_typical > (-_SMALL_FACTOR if found.fitted.sum() >= 4 else _SMALL_FACTOR)
    return Judgement(scores, found.scores.argmax(axis=1), factors, sure, curves.slopes.mean(axis=0))


def _by_the_reader(clients: Profiles, found: Comparison, by_length: Judgement) -> Judgement:
    readings, factors, stepped = read(inputs(clients.sizes, clients.marks, found)).mean(axis=1)
    readings = readings * clients.certainty
    if found.fitted.sum() < _SMALL_FEDERATION:
        readings *= np.where(found.towering, 1, _AMONG_FEW)
    scores = readings + _PAST * np.nan_to_num(clients.readings - readings)
    # The model no longer follows an excluded client, so its updates agree with the others' ever better.
    scores = np.where(clients.trusted, scores, np.fmax(scores, clients.readings))
    sure = by_length.overstated | (scores > CLEAR * clients.leniency)
    # The reader has met no vast lie. A failed report is worth no more than the largest of the true ones.
    least = np.maximum(by_length.log_factors - _ROUGH, clients.sizes - found.curves.highest)
    return replace(
        by_length,
        scores=np.where(by_length.overstated, np.maximum(scores, by_length.scores), scores),
        log_factors=np.where(sure, np.maximum(factors, least), by_length.log_factors),
        overstated=sure,
        readings=readings,
        stepped=stepped > 0,
    )


def _with_hollow_reports(
    clients: Profiles, found: Comparison, judgement: Judgement, foreign: np.ndarray, patterned: bool
) -> Judgement:
    """However long, an update that owes nothing to the task confirms no size above the typical."""
    agreement = clients.marks[:, Mark.AGREEMENT]
    usual = np.median(agreement[found.fitted])
    unrelated = found.towering & (agreement < usual / 10) & (patterned and usual > _CLEAR_AGREEMENT)
    hollow = unrelated | (foreign & (clients.above_typical > _LARGE_FACTOR))
    return replace(
        judgement,
        scores=np.where(hollow, judgement.scores.clip(_OVERWHELMING), judgement.scores),
        log_factors=np.where(
            hollow, judgement.log_factors.clip(clients.above_typical), judgement.log_factors
        ),
        overstated=judgement.overstated | hollow,
    )


def _growth(sizes: np.ndarray, mark: np.ndarray) -> tuple[float, float]:
    """The least-squares slope, and its standard error."""
    sizes, mark = sizes - sizes.mean(), mark - mark.mean()
    spread = sizes @ sizes + 1e-9
    slope = sizes @ mark / spread
    variance = (np.square(mark - slope * sizes).sum() + 2 * 0.06**2) / len(sizes)
    return slope, np.sqrt(variance / spread)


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
