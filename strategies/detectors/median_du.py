"""Median-ΔU (Shalom, Leshem and Bajwa, ICASSP 2024), and more readings of the same residual.

The residual is a client's update less the coordinate-wise median of the others'. Updates are taken
against the model that was sent out, and each score is a multiple of the peers' median score.
"""

from functools import cached_property
from itertools import compress

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.peers import Peers, dot, length, own_past, recall, retain
from fedwarden.strategies.scan.one_pass import Scan
from fedwarden.strategies.updates import Updates

_PEAK_MARGIN, _DISTANCE_MARGIN, _PERSISTENT_MARGIN = 2.0, 1.7, 1.4
_NEGLIGIBLE = 0.1
"""Peers that agree to within this share of an update count as this far apart."""
_MEMORY = 0.7
_MOST_REMEMBERED = 3
_PERSISTENT_FLOOR = 0.15
_SURGE_MARGIN, _NARROWEST = 1.25, 0.75


class Residuals:
    """A round's residuals, in units of the peers' median distance."""

    def __init__(self, updates: Updates, found: Scan, peers: Peers, excuses: np.ndarray) -> None:
        """`excuses` widen a client's thresholds, but not the bounds on what counts of its update."""
        self._excuses = excuses
        self._clients, self._trusted, self._peers = updates.clients, updates.trusted, peers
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

    @cached_property
    def _distance_limits(self) -> np.ndarray:
        return self._peers.thresholds("distance", self._distances, _DISTANCE_MARGIN) * self._excuses

    @cached_property
    def _peak_limits(self) -> np.ndarray:
        return self._peers.thresholds("median-du", self._peaks, _PEAK_MARGIN)

    def within_peak(self) -> np.ndarray:
        """The share of each excused update that would have passed without the excuse. No more may count."""
        return np.where(self._excuses > 1, self._peak_limits / self._peaks.clip(1e-30), 1).clip(max=1)

    def peak(self) -> dict[int, Evidence]:
        """The paper's U: the largest coordinate."""
        return self._peers.against(self._peaks, self._peak_limits * self._excuses, "ΔU")

    def distance(self) -> dict[int, Evidence]:
        """The L2 norm, which sees an attack that keeps each coordinate within the honest range."""
        return self._peers.against(self._distances, self._distance_limits, "Its distance from the median")

    def surge(self, memory: State) -> dict[int, Evidence]:
        """The distance again, against a threshold that narrows to what the client's own past needs."""
        clients, logs = list(map(str, self._clients)), np.log(self._distances.clip(0.25))
        usual, known = own_past(memory, clients, logs)
        # One that the model no longer follows moves away from its past, honest or not.
        judged = known & self._trusted
        if not self._peers.median(judged):
            return {}
        own = _SURGE_MARGIN * np.exp(usual + self._peers.leeway("surge", logs - usual))
        limits = np.maximum(own, _NARROWEST * self._distance_limits)
        evidence = self._peers.against(self._distances, limits, "Its distance has grown, and")
        return {client: evidence[client] for client in compress(self._clients, judged)}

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
        limits = self._peers.thresholds("persistent", recurring / usual, _PERSISTENT_MARGIN) * self._excuses
        return self._peers.against(recurring / usual, limits, "Its lasting bias")
