"""Rounds of updates from plain matrices, for the tests of detectors."""

import numpy as np

from fedwarden.strategies.updates import Updates


def updates_from(rows, *, round=1, clients=None, sizes=None, trusted=None, accuracy=None, shape=(-1,)):
    rows = np.asarray(rows, np.float32)
    return Updates(
        round=round,
        clients=list(range(len(rows)) if clients is None else clients),
        sizes=np.full(len(rows), 100) if sizes is None else np.asarray(sizes),
        trusted=np.ones(len(rows), bool) if trusted is None else np.asarray(trusted),
        base={"0": np.zeros_like(rows[0]).reshape(shape)},
        models=[{"0": row.reshape(shape)} for row in rows],
        seed=7,
        accuracy=None if accuracy is None else lambda: accuracy,
    )
