"""What is usual among a round's clients. Every threshold is measured from this."""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.evidence import Evidence
from fedwarden.strategies.updates import Updates

_SPREADS = 2
"""How many of the peers' standard deviations a threshold adds to its fixed margin."""
_WIDEST_SPREAD = 0.7
_SPREAD_MEMORY = 0.7
_MAD_TO_DEVIATION = 1.4826
_SIZES_DIFFER = np.log(2)
_SMALL = 1.5


class Peers:
    def __init__(self, spreads: State, updates: Updates, reference: np.ndarray, sizes: np.ndarray) -> None:
        self._spreads, self.reference = spreads, reference
        self._clients = updates.clients
        self._least_spread = (2 * updates.sketches.shape[1]) ** -0.5
        self.relative_sizes = sizes / self.median(sizes)
        self.usual_norm = max(self.median(updates.norms), 1e-30)
        # A large client takes more steps and a small one's are noisier: both go with a square root.
        # Claiming to be small costs more weight than the allowance is worth.
        self.allowance = np.sqrt(
            np.maximum(1, np.maximum(self.relative_sizes, 1 / (_SMALL * self.relative_sizes)))
        )

    def median(self, values: np.ndarray) -> float:
        return float(np.median(values[self.reference]))

    def leeway(self, name: str, values: np.ndarray, widest: float = _WIDEST_SPREAD) -> float:
        """What to add to a margin on `values`, given how much the peers have differed in them apart from size."""
        values, log_sizes = values[self.reference], np.log(self.relative_sizes[self.reference])
        order = np.argsort(log_sizes)
        small, large = order[: len(order) // 2], order[-(len(order) // 2) :]
        run = np.median(log_sizes[large]) - np.median(log_sizes[small])
        if run > _SIZES_DIFFER:
            values = values - log_sizes * (np.median(values[large]) - np.median(values[small])) / run
        spread = _MAD_TO_DEVIATION * float(np.median(np.abs(values - np.median(values))))
        spread = min(spread, widest)
        spread += _SPREAD_MEMORY * (self._spreads.get(name, spread) - spread)
        self._spreads[name] = spread
        return _SPREADS * max(spread, self._least_spread)

    def against(
        self, name: str, ratios: np.ndarray, margin: float, what: str, widest: float = _WIDEST_SPREAD
    ) -> dict[int, Evidence]:
        """Evidence from scores that are multiples of the peers' median."""
        thresholds = margin * np.exp(self.leeway(name, np.log(ratios.clip(0.25)), widest)) * self.allowance
        return {
            client: Evidence(ratio, limit, f"{what} is {ratio:.3g} times its peers' (threshold {limit:.3g}).")
            for client, ratio, limit in zip(self._clients, ratios.tolist(), thresholds.tolist(), strict=True)
        }


def recall(memory: State, clients: list[str], like: np.ndarray) -> np.ndarray:
    """Each client's remembered row, or zeros."""
    nothing = np.zeros_like(like[0])
    return np.stack([memory.get(client, nothing) for client in clients])


def retain(memory: State, clients: list[str], rows: np.ndarray) -> None:
    # Copies, or a client that stays away would keep a whole round's matrix alive.
    memory.update((client, row.copy()) for client, row in zip(clients, rows, strict=True))


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.vecdot(first, second).astype(np.float64)


def length(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(rows, rows)).clip(1e-30)
