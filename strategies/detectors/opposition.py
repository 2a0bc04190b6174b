"""Where an update points: against the others, or back along the path that training has taken.

Blending in a fixed model does that, as does a flipped sign, long before the update grows large.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.geometry import agreement, as_evidence, cosine, length, median
from fedwarden.strategies.updates import Updates


class Opposition:
    name = "opposition"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        sketches, position, peers = updates.sketches, updates.position, updates.peers
        medians = sketches - updates.scan.residuals
        # The path takes in the step that the peers are about to make, so that the first round has one.
        path = position - state.setdefault("start", position) + np.float32(peers / peers.sum()) @ medians
        backwards, lengths = -cosine(sketches, path), length(sketches).astype(float)
        relative = lengths / median(lengths[peers])
        return state, as_evidence(
            updates,
            "Its updates go against the course that training has taken.",
            backwards=backwards,
            undoing=np.arcsinh(backwards * relative),
            agreement=agreement(sketches, peers),
            progress=np.arcsinh(cosine(sketches, medians) * relative),
            growth=cosine(sketches, position),
        )
