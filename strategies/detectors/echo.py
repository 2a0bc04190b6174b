"""How a client's update changes when the model does.

Training pushes back against a step that the model has taken, on any data. A flipped sign pushes on, a fixed
model pushes back by the whole step, and an update crafted from the others' carries their noise.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.geometry import agreement, as_evidence, cosine, length
from fedwarden.strategies.detectors.memory import swap
from fedwarden.strategies.updates import Updates


class Echo:
    name = "echo"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        sketches, position = updates.sketches, updates.position
        change, known = swap(state.setdefault("updates", {}), updates.clients, sketches)
        step, _ = swap(
            state.setdefault("models", {}), updates.clients, np.broadcast_to(position, change.shape)
        )
        steadiness = cosine(sketches, change)
        np.subtract(sketches, change, out=change)
        np.subtract(position, step, out=step)
        changes, response = length(change).astype(float), cosine(change, step)
        readings = {
            "response": response,
            "stiffness": np.arcsinh(response * changes / length(step)),
            "following": agreement(change, updates.peers & known),
            "steadiness": steadiness,
            "momentum": cosine(sketches, step),
            "change": np.arcsinh(changes / length(sketches)),
        }
        return state, as_evidence(
            updates,
            "Its updates do not answer the model's changes as training does.",
            **{name: np.where(known, values, np.nan) for name, values in readings.items()},
        )
