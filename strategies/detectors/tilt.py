"""Signs that an update was computed and not trained: all weights pushed one way, equally far, or by twins."""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.geometry import TINY, as_evidence, flat, length, median, unit
from fedwarden.strategies.updates import Updates

_CORNER = 16, 64
"""About a thousand weights of a layer fix these shares to within a few percent."""
_TWIN = 1e-3


class Tilt:
    name = "tilt"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        corners = [flat(updates.matrix(key, *_CORNER)[0]) for key in updates.layers[:2]]
        rows = np.hstack(corners or [updates.sketches[:, : np.prod(_CORNER)]])
        apart = rows - (common := rows[updates.peers].mean(0))
        # Where training moves all weights one way, going further along it is no push to one side.
        (way,) = unit(common[None])
        balance = np.sign(apart - np.outer((apart @ way).clip(0), way)).mean(1)
        directions = unit(updates.sketches[:, :: -(-updates.sketches.shape[1] // np.prod(_CORNER))])
        cosines = directions @ directions.T
        np.fill_diagonal(cosines, -1)
        return state, as_evidence(
            updates,
            "Its updates look computed from others', not trained.",
            lean=np.abs(balance - median(balance[updates.peers])),
            evenness=np.log((np.abs(apart).sum(1) / length(apart)).clip(TINY) / np.sqrt(rows.shape[1])),
            solitude=np.log((1 - cosines.max(1)).clip(_TWIN)),
        )
