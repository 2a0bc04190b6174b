"""What is usual among a round's clients. Every threshold is measured from this."""

import math
from functools import cache
from itertools import combinations

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.scan.one_pass import Scan
from fedwarden.strategies.updates import Updates

_SPREADS = 2
"""How many of the peers' standard deviations a threshold adds to its fixed margin."""
_WIDEST_SPREAD = 0.7
_SPREAD_MEMORY = 0.7
_MAD_TO_DEVIATION = 1.4826
_SLOPES = np.array([0, 0.3])
"""Against log size: no effect, or the usual one of whole epochs. An attacker could tilt a fitted line."""
_SMALL = 1.5
_COMPARED = 9
_SHORTEST_PAST, _OWN_PAST = 3, 20
_COPY = 0.2
"""An update is a copy of one within this share of the usual distance."""
_SAMPLED = 512
_ORDINARY_COSINE = 0.17
"""A network's updates line up this well, and the fixed margins already allow for it."""


class Peers:
    def __init__(
        self, spreads: State, updates: Updates, found: Scan, reference: np.ndarray, sizes: np.ndarray
    ) -> None:
        reference = _without_copies(found.sketches, reference)
        self._spreads, self._clients, self.reference = spreads, updates.clients, reference
        self.relative_sizes = relative = sizes / self.median(sizes)
        self.usual_norm = max(self.median(found.norms), 1e-30)
        self.medians = found.medians
        self.stride = (found.progress - 1).clip(np.minimum(relative - 1, 0), np.maximum(relative - 1, 0))
        """How much further than its peers a client went their way, as far as its size explains that."""
        self.unexplained = found.residuals - self.stride.astype(np.float32)[:, None] * self.medians
        # A large client takes more steps and a small one's are noisier: both go with a square root, unless
        # the small clients, who gain nothing by it, show that updates grow faster with size.
        small = reference & (relative < 1 / _SMALL)
        growths = np.log(found.norms[small].clip(1e-30) / self.usual_norm) / np.log(relative[small])
        growth = self._remembered("growth", np.median(growths).clip(0.5, 1) if small.sum() > 1 else 0.5)
        by_size = np.maximum(relative**growth, (_SMALL * relative) ** -0.5).clip(1)
        self.allowance = np.maximum(by_size, 1 + self.stride)
        drawn = np.random.default_rng([updates.seed, updates.round]).permutation(np.flatnonzero(reference))
        self.drawn = drawn[:_COMPARED]
        """A few of the reference, for comparisons whose cost would grow with the square of their number."""
        self.chance = self._remembered("chance", _chance(self.unexplained[self.drawn]))
        """The spread to expect at the least: where updates vary in few directions, lengths vary a lot."""

    def median(self, values: np.ndarray) -> float:
        return float(np.median(values[self.reference]))

    def leeway(self, name: str, values: np.ndarray, widest: float = _WIDEST_SPREAD) -> float:
        """What to add to a margin on `values`, for how much the peers differ in them apart from size."""
        values, log_sizes = values[self.reference], np.log(self.relative_sizes[self.reference])
        levelled = values - _SLOPES[:, None] * log_sizes
        deviations = np.abs(levelled - np.median(levelled, 1, keepdims=True))
        spread = _MAD_TO_DEVIATION * float(np.median(deviations, 1).min())
        return _SPREADS * max(self._remembered(name, min(spread, widest)), self.chance)

    def thresholds(self, name: str, ratios: np.ndarray, margin: float) -> np.ndarray:
        """For scores that are multiples of the peers' median."""
        return margin * np.exp(self.leeway(name, np.log(ratios.clip(0.25)))) * self.allowance

    def against(self, ratios: np.ndarray, thresholds: np.ndarray, what: str) -> dict[int, Evidence]:
        return {
            client: Evidence(ratio, limit, f"{what} is {ratio:.3g} times its peers' (threshold {limit:.3g}).")
            for client, ratio, limit in zip(self._clients, ratios.tolist(), thresholds.tolist(), strict=True)
        }

    def _remembered(self, name: str, value: float) -> float:
        self._spreads[name] = float(value) + _SPREAD_MEMORY * float(self._spreads.get(name, value) - value)
        return self._spreads[name]


def _without_copies(sketches: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Colluders who send nearly the same update count once, or they would decide what is usual."""
    rows = np.flatnonzero(reference)
    apart = squared_distances(sampled_gram(sketches[rows]))
    earlier = np.tri(len(rows), k=-1, dtype=bool)
    copies = (earlier & (apart < _COPY**2 * np.median(apart[earlier]))).any(axis=1)
    distinct = reference.copy()
    distinct[rows[copies]] = False
    return distinct if distinct.sum() > max(2, len(rows) / 2) else reference


def sampled_gram(sketches: np.ndarray) -> np.ndarray:
    """Inner products over an even sample of the columns, for comparing distances with each other."""
    return _gram(sketches[:, :: -(-sketches.shape[1] // _SAMPLED)])


def _gram(rows: np.ndarray) -> np.ndarray:
    precise = rows.astype(np.float64)
    return precise @ precise.T


def squared_distances(products: np.ndarray) -> np.ndarray:
    return np.add.outer(products.diagonal(), products.diagonal()) - 2 * products


def _chance(residuals: np.ndarray) -> float:
    """About 1/√(2k) for residuals that vary in k directions, told by how well a − b lines up with c − d.

    Colluders can line up only those fours that have one of them on each side, which are a minority.
    """
    count, width = residuals.shape
    aligned = 0.0
    if count >= 4:
        a, b, c, d = _fours(count)
        products = _gram(residuals)
        apart = squared_distances(products)
        across = products[a, c] - products[a, d] - products[b, c] + products[b, d]
        aligned = float(np.median(across**2 / (apart[a, b] * apart[c, d]).clip(1e-200)))
    return min(_WIDEST_SPREAD, max(1.5 * (math.sqrt(aligned) - _ORDINARY_COSINE), math.sqrt(0.5 / width)))


@cache
def _fours(count: int) -> np.ndarray:
    """Every two pairs of rows that share none."""
    pairs = combinations(range(count), 2)
    return np.array([(*one, *other) for one, other in combinations(pairs, 2) if not set(one) & set(other)]).T


def recall(memory: State, clients: list[str], like: np.ndarray) -> np.ndarray:
    """Each client's remembered row, or zeros."""
    nothing = np.zeros_like(like[0])
    return np.stack([memory.get(client, nothing) for client in clients])


def retain(memory: State, clients: list[str], rows: np.ndarray) -> None:
    # Copies, or a client that stays away would keep a whole round's matrix alive.
    memory.update((client, row.copy()) for client, row in zip(clients, rows, strict=True))


def own_past(memory: State, clients: list[str], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each client's usual value before this round, and whether it has enough of a past.

    Its first rounds set it, and later ones move it too slowly for a blend to hide in.
    """
    usual, counts = np.array([memory.get(client, (0.0, 0.0)) for client in clients]).T
    remembered = usual + (values - usual) / np.where(counts > _SHORTEST_PAST, _OWN_PAST, counts + 1)
    memory.update(zip(clients, np.column_stack([remembered, counts + 1]).tolist(), strict=True))
    return usual, counts >= _SHORTEST_PAST


def agreement(rows: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Each row's cosine with the sum of the other `counted` rows."""
    others = counted.astype(np.float32) @ rows - counted[:, None] * rows
    return dot(rows, others) / length(rows) / length(others)


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.vecdot(first, second).astype(np.float64)


def length(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(rows, rows)).clip(1e-30)
