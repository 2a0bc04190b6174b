"""Random draws."""

from typing import TypeVar

import numpy as np

Rng = np.random.Generator
Option = TypeVar("Option")


def one_of(rng: Rng, *options: Option) -> Option:
    return options[rng.integers(len(options))]


def between(rng: Rng, low: float, high: float) -> float:
    """Evenly on a log scale."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
