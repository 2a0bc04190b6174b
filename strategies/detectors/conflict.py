"""Whether a client wants the same as the rest. The score is how much less it has lately agreed than is usual.

Honest clients disagree about the last layer, where their class mixes differ, but want much the same features.
One with false labels wants others, and wants the model less sure of itself.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import CannotJudge, Evidence
from fedwarden.strategies.detectors.geometry import agreement, as_evidence, cosine, flat, length, median
from fedwarden.strategies.detectors.memory import running_mean
from fedwarden.strategies.updates import Updates

_CORNER = 32, 96
"""Three thousand weights of a layer fix a cosine to about 0.02."""
_KEPT = 0.7
"""One round's agreement is noisy, and about three steady it."""


class Conflict:
    name = "conflict"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        if not (layers := updates.layers):
            raise CannotJudge
        agreeing = agreement(updates.sketches, updates.peers)
        against = (median(agreeing[updates.peers]) - agreeing)[:, None]
        lately = running_mean(state.setdefault("lately", {}), updates.clients, against, _KEPT)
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
            updates, "It wants other things of the model's layers than the rest.", lately, **readings
        )
