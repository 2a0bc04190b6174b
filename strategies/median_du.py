"""Median-ΔU (Shalom, Leshem and Bajwa, ICASSP 2024), and two more readings of the same residual.

The residual is a client's update less the coordinate-wise median of the others'. Updates are taken
against the model that was sent out, and each score is a multiple of the peers' median score.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.evidence import Evidence
from fedwarden.strategies.peers import Peers, dot, length, recall, retain
from fedwarden.strategies.scan import Scan
from fedwarden.strategies.updates import Updates

_PEAK_MARGIN, _DISTANCE_MARGIN, _PERSISTENT_MARGIN = 2.0, 1.7, 1.4
_NEGLIGIBLE = 0.1
"""Peers that agree to within this share of an update count as this far apart."""
_MEMORY = 0.7
_MOST_REMEMBERED = 3
_PERSISTENT_FLOOR = 0.15


class Residuals:
    """A round's residuals, in units of the peers' median distance."""

    def __init__(self, updates: Updates, found: Scan, peers: Peers) -> None:
        self._clients, self._peers = updates.clients, peers
        unexplained = peers.unexplained
        kept = length(unexplained) / length(found.residuals)
        least = _NEGLIGIBLE * peers.usual_norm
        unit = max(peers.median(found.distances), least)
        least_peak = _NEGLIGIBLE * peers.median(found.peaks * peers.usual_norm / found.distances.clip(1e-30))
        self._peaks = kept * found.peaks / max(peers.median(found.peaks), least_peak, 1e-30)
        self._distances = kept * found.distances / unit
        self._rows = (
            unexplained
            * np.minimum(1 / unit, _MOST_REMEMBERED / length(unexplained)).astype(np.float32)[:, None]
        )

    def peak(self) -> dict[int, Evidence]:
        """The paper's U: the largest coordinate."""
        return self._peers.against("median-du", self._peaks, _PEAK_MARGIN, "ΔU")

    def distance(self) -> dict[int, Evidence]:
        """The L2 norm, which sees an attack that keeps each coordinate within the honest range."""
        return self._peers.against(
            "distance", self._distances, _DISTANCE_MARGIN, "Its distance from the median"
        )

    def persistent(self, memory: State) -> dict[int, Evidence]:
        """The part that recurs. The product with earlier residuals, however few, leaves out noise."""
        clients = list(map(str, self._clients))
        earlier = recall(memory.setdefault("sums", {}), clients, self._rows)
        counts = np.array([memory.setdefault("counts", {}).get(client, 0.0) for client in clients])
        retain(memory["sums"], clients, _MEMORY * earlier + self._rows)
        memory["counts"].update(zip(clients, (_MEMORY * counts + 1).tolist(), strict=True))
        if not self._peers.median(counts):
            return {}
        recurring = np.sqrt(_PERSISTENT_FLOOR + dot(self._rows, earlier).clip(0) / counts.clip(1))
        usual = self._peers.median(np.where(counts > 0, recurring, np.inf))
        return self._peers.against("persistent", recurring / usual, _PERSISTENT_MARGIN, "Its lasting bias")
