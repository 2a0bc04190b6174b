"""Figures read off a confusion matrix (true classes in rows)."""

import numpy as np


def error_rate(confusion: np.ndarray) -> float:
    return float(1 - np.trace(confusion) / confusion.sum())


def macro_f1(confusion: np.ndarray) -> float:
    """The mean F1 of the classes that occur in the labels."""
    support, predicted = confusion.sum(1), confusion.sum(0)
    present = support > 0
    return float(np.mean(2 * np.diag(confusion)[present] / (support + predicted)[present]))
