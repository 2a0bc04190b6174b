"""Whether a client's labels mean what the others' do, read from the last layer.

Training moves a class's row towards the features of the examples that bear its label. The part that only
reflects how common each class is gets taken out, and the rest is set against the rows that others have made.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import CannotJudge, Evidence
from fedwarden.strategies.detectors.geometry import as_evidence, flat, others, unit
from fedwarden.strategies.updates import Updates

_CORNER = 64, 128
"""Classes and features. The cost grows with the square of the first."""


class Labels:
    name = "labels"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        if not updates.layers:
            raise CannotJudge
        moved, sent = updates.matrix(updates.layers[-1], *_CORNER)
        if min(sent.shape) < 2:
            raise CannotJudge
        rows = _whole(moved - moved.mean(1, keepdims=True))
        path = sent - state.setdefault("start", sent.copy())
        known = _whole((path - path.mean(0))[None]) + _whole(others(rows, updates.peers)) / 2
        # The features' mean is the direction that the rows of all clients share the most.
        stacked = rows[updates.peers].reshape(-1, sent.shape[1])
        common = unit(unit(unit(np.abs(stacked).sum(0)) @ stacked.T @ stacked) @ stacked.T @ stacked)
        surplus = rows @ common
        rest, meanings = (
            _whole(rows - surplus[..., None] * common),
            unit(known - (known @ common)[..., None] * common),
        )
        table = rest @ meanings.mT
        own, energies = table.diagonal(0, 1, 2), np.vecdot(rest, rest)
        crossed = np.where(np.eye(len(sent), dtype=bool), -1, table - own[:, None] - own[:, :, None])
        return state, as_evidence(
            updates,
            "It teaches the model other labels than the rest do.",
            swap=flat(crossed).max(1),
            fit=np.vecdot(own, np.sqrt(energies)),
            worst_fit=own.min(1),
            favoured_fit=np.vecdot(own, unit(surplus.clip(0))),
            shunned_fit=np.vecdot(own, unit((-surplus).clip(0))),
            skew=np.vecdot(surplus, surplus),
            favour=surplus.max(1),
            focus=energies.max(1),
        )


def _whole(matrices: np.ndarray) -> np.ndarray:
    """Each matrix at a length of 1."""
    return unit(flat(matrices)).reshape(matrices.shape)
