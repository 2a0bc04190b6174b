"""How a client's update changes when the model does.

Training pushes back against a step that the model has taken, on any data. A flipped sign pushes on, a fixed
model pushes back by the whole step, and an update crafted from the others' carries their noise.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.geometry import agreement, as_evidence, length, unit
from fedwarden.strategies.detectors.memory import recall, retain
from fedwarden.strategies.updates import Updates


class Echo:
    name = "echo"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        now = np.stack(np.broadcast_arrays(updates.sketches, updates.position), axis=1)
        before, known = recall(state, updates.clients, now)
        retain(state, updates.clients, now)
        change, step = (now - before).swapaxes(0, 1)
        units, changed, stepped = unit(updates.sketches), unit(change), unit(step)
        changes, response = length(change).astype(float), np.vecdot(changed, stepped)
        readings = {
            "response": response,
            "stiffness": np.arcsinh(response * changes / length(step)),
            "following": agreement(changed, updates.peers & known),
            "steadiness": np.vecdot(units, unit(before[:, 0])),
            "momentum": np.vecdot(units, stepped),
            "change": np.arcsinh(changes / length(updates.sketches)),
        }
        return state, as_evidence(
            updates,
            "Its updates do not answer the model's changes as training does.",
            **{name: np.where(known, values, np.nan) for name, values in readings.items()},
        )
