"""Median-ΔU (Shalom, Leshem and Bajwa, ICASSP 2024): how far an update lies from the others' median.

U = ‖u − median of the other updates‖∞, as a multiple of the usual. It says that a client differs, not why.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.geometry import TINY, length, median
from fedwarden.strategies.updates import Updates

LENGTHS = "length", "distance", "peak"
"""The readings that are logs of a length, and so grow with the steps that a client takes."""
_SETTLED = 0.2
"""The usual update counts as at least this share of the run's longest: five times tiny is harmless."""
_NEGLIGIBLE = 1e-4
"""Nor is it less than this share of the model, which gives a scale where most clients change nothing."""
_ALIKE = 0.1
"""Nor is the usual distance less than this share of the usual update, however closely the peers agree."""
_SHORTEST = 1e-3


class MedianDU:
    name = "median-du"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        found = updates.scan
        measured = np.column_stack([found.norms, found.distances, found.peaks])
        usual = median(measured[updates.peers])
        # Two rounds must agree on a new high, so that one wild round does not loosen the rest of the run.
        highest = np.maximum(state.get("highest", 0), np.minimum(usual, state.get("last", usual)))
        state.update(highest=highest, last=usual)
        scales = np.maximum(usual, _SETTLED * highest)
        scales[0] = max(scales[0], _NEGLIGIBLE * length(updates.position))
        per_weight = sum(array.size for array in updates.base.values()) ** -0.5
        scales = np.maximum(scales, _ALIKE * scales[0] * np.array([1, 1, per_weight])).clip(TINY)
        logs = np.log((measured / scales).clip(_SHORTEST))
        return state, {
            client: Evidence(
                float(np.exp(peak)),
                reason=f"Its ΔU is {np.exp(peak):.3g} times its peers', "
                f"and its update {np.exp(norm):.3g} times as long.",
                readings={
                    "length": norm,
                    "distance": distance,
                    "peak": peak,
                    "spikiness": peak - distance,
                    "remoteness": distance - norm,
                },
            )
            for client, (norm, distance, peak) in zip(updates.clients, logs.tolist(), strict=True)
        }
