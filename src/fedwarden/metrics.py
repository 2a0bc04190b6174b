"""Figures read off counts: a confusion matrix (true classes in rows), or histograms of scores."""

import numpy as np
from scipy import special

_TAIL = 0.025


def error_rate(confusion: np.ndarray) -> float:
    return float(1 - np.trace(confusion) / confusion.sum())


def macro_f1(confusion: np.ndarray) -> float:
    """The mean F1 of the classes that occur in the labels."""
    support, predicted = confusion.sum(1), confusion.sum(0)
    present = support > 0
    return float(np.mean(2 * np.diag(confusion)[present] / (support + predicted)[present]))


def auroc(negatives: np.ndarray, positives: np.ndarray) -> tuple[float, float]:
    """The area under the ROC curve and DeLong's variance, from counts in bins of rising score."""
    area, variance = 0.0, 0.0
    for own, other in ((negatives[::-1], positives[::-1]), (positives, negatives)):
        beaten = (np.cumsum(other) - other / 2) / other.sum()
        area = float(own @ beaten / own.sum())
        variance += float(own @ (beaten - area) ** 2 / own.sum() / max(own.sum() - 1, 1))
    return area, variance


def clustered_variance(share: float, total: float, moments: np.ndarray, patients: int) -> float:
    """Of a share of examples that come in patients. `moments` are Σr², Σrn and Σn², with r of n right."""
    spread = moments @ [1, -2 * share, share**2]
    return float(max(spread, 0) / total**2 * patients / max(patients - 1, 1))


def interval(share: float, variance: float, patients: int, most: float) -> tuple[float, float]:
    """At 95%: Clopper and Pearson's, for as many independent trials as the variance is worth.

    Those are at most `most`, and fewer where few patients leave the variance itself uncertain.
    """
    if patients < 2:
        return 0.0, 1.0
    trials = min(share * (1 - share) / variance, most) if variance > 1e-12 and 0 < share < 1 else patients
    trials *= (special.ndtri(_TAIL) / special.stdtrit(patients - 1, _TAIL)) ** 2
    right, wrong = share * trials, (1 - share) * trials
    low = special.betaincinv(right, wrong + 1, _TAIL) if right > 0 else 0
    high = special.betaincinv(right + 1, wrong, 1 - _TAIL) if wrong > 0 else 1
    return float(low), float(high)
