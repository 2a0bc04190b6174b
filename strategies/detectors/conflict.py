"""Whether a client wants the same of the first layers as the rest.

Honest clients disagree about the last layer, where their class mixes differ, but want much the same features.
One with false labels wants others, and wants the model less sure of itself.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import CannotJudge, Evidence
from fedwarden.strategies.detectors.geometry import agreement, as_evidence, cosine, flat, length
from fedwarden.strategies.updates import Updates

_CORNER = 32, 96
"""Three thousand weights of a layer fix a cosine to about 0.02."""


class Conflict:
    name = "conflict"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        if not (layers := updates.layers):
            raise CannotJudge
        readings: dict[str, np.ndarray] = {}
        for place, key in (("first", layers[0]), ("last", layers[-1])):
            moved, sent = updates.matrix(key, *_CORNER)
            rows, weights = flat(moved), sent.ravel()
            readings |= {
                f"{place}_discord": -agreement(np.sign(rows), updates.peers),
                f"{place}_agreement": agreement(rows, updates.peers),
                f"{place}_growth": cosine(rows, weights),
                f"{place}_path": cosine(rows, weights - state.setdefault(place, weights.copy())),
                f"{place}_share": np.log(length(rows) / length(updates.sketches).astype(float)).clip(-9, 0),
            }
        return state, as_evidence(
            updates, "It wants other things of the model's layers than the rest.", **readings
        )
