"""The rivals' aggregation rules, on plain arrays. All but FLAME are told the true number of attackers."""

from collections.abc import Callable
from itertools import repeat
from types import ModuleType

import numpy as np

from fedwarden.errors import FedwardenError

Rule = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
"""From the updates in rows, the reported sizes and the number of attackers, the aggregate update."""


def byzfl() -> ModuleType:
    """Imported late, since it takes seconds and only benchmarks need it."""
    try:
        import byzfl
    except ImportError as error:
        raise FedwardenError(f"this benchmark needs ByzFL, from the `bench` extra: {error}") from error
    return byzfl


def median(updates: np.ndarray, sizes: np.ndarray, attackers: int) -> np.ndarray:
    return np.median(updates, axis=0)


def trimmed_mean(updates: np.ndarray, sizes: np.ndarray, attackers: int) -> np.ndarray:
    cut = _tolerated(updates, attackers)
    return np.sort(updates, axis=0)[cut : len(updates) - cut].mean(axis=0)


def multi_krum(updates: np.ndarray, sizes: np.ndarray, attackers: int) -> np.ndarray:
    """As Flower's: the mean, by size, of the n − f updates that lie closest to their n − f − 2 neighbours."""
    keep, gram = len(updates) - _tolerated(updates, attackers), _gram(updates)
    distances = np.sort(gram.diagonal() + gram.diagonal()[:, None] - 2 * gram, axis=1)
    chosen = np.argsort(distances[:, 1 : 1 + max(1, keep - 2)].sum(axis=1), kind="stable")[:keep]
    return np.average(updates[chosen], axis=0, weights=sizes[chosen]).astype(updates.dtype)


def flame(updates: np.ndarray, sizes: np.ndarray, attackers: int) -> np.ndarray:
    """After FLAME, without its noise: the mean of the first majority that links up by cosine.

    Each of its updates is clipped to the median length of all.
    """
    gram = _gram(updates)
    lengths = np.sqrt(gram.diagonal()).clip(1e-30)
    cosines = gram / lengths / lengths[:, None]
    cluster = np.arange(len(updates))
    for pair in np.argsort(-cosines, axis=None, kind="stable"):
        one, other = cluster[list(divmod(pair, len(updates)))]
        cluster[cluster == other] = one
        if 2 * np.count_nonzero(cluster == one) > len(updates):
            break
    kept = cluster == one
    shares = kept * (np.median(lengths) / lengths).clip(max=1) / kept.sum()
    return shares.astype(updates.dtype) @ updates


def arc_nnm_trimmed_mean(updates: np.ndarray, sizes: np.ndarray, attackers: int) -> np.ndarray:
    tolerated = _tolerated(updates, attackers)
    return byzfl().TrMean(tolerated)(byzfl().NNM(tolerated)(_arc(updates, tolerated)))


def arc_caf(updates: np.ndarray, sizes: np.ndarray, attackers: int) -> np.ndarray:
    tolerated = _tolerated(updates, attackers)
    clipped = _arc(updates, tolerated)
    # CAF draws from NumPy's global generator, and answers None where there is nothing to filter.
    outside = np.random.get_state()
    np.random.seed(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        filtered = byzfl().CAF.__call__(_Impatient(tolerated), clipped)
    np.random.set_state(outside)
    return (clipped.mean(axis=0) if filtered is None else filtered).astype(updates.dtype)


class _Impatient:
    """Stands in for CAF's own object. Its loop can stall where the rows that are left are alike.

    It reads `f` in every pass, and with none to filter gives the best mean that it has found.
    """

    def __init__(self, tolerated: int) -> None:
        self._passes = repeat(tolerated, 1000)

    @property
    def f(self) -> int:
        return next(self._passes, 0)


def _arc(updates: np.ndarray, tolerated: int) -> np.ndarray:
    return byzfl().ARC(tolerated)(updates.copy())  # It clips in place.


def _tolerated(updates: np.ndarray, attackers: int) -> int:
    """A sampled round may hold more attackers than any rule is defined for."""
    return min(int(attackers), (len(updates) - 1) // 2)


def _gram(updates: np.ndarray) -> np.ndarray:
    precise = updates.astype(np.float64)
    return precise @ precise.T


RULES: dict[str, Rule] = {
    "FedMedian": median,
    "FedTrimmedAvg": trimmed_mean,
    "MultiKrum": multi_krum,
    "FLAME": flame,
    "ARC+NNM+TrMean": arc_nnm_trimmed_mean,
    "ARC+CAF": arc_caf,
}
