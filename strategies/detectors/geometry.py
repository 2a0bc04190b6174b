"""Lengths and angles of rows, and readings as evidence."""

import numpy as np

from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.updates import Updates

TINY = 1e-30


def length(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(rows, rows)).clip(TINY)


def unit(rows: np.ndarray) -> np.ndarray:
    """A row too short to have a direction becomes zero."""
    lengths = length(rows)[..., None]
    return rows / np.where(lengths > TINY, lengths, np.inf)


def flat(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)


def others(rows: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """For each row, the sum of the other `peers`."""
    sums = np.repeat(rows[peers].sum(0, keepdims=True), len(rows), 0)
    sums[peers] -= rows[peers]
    return sums


def agreement(units: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """The cosine of each unit row with the sum of the other `peers`."""
    total = peers.astype(units.dtype) @ units
    along, own = units @ total, peers * np.vecdot(units, units)
    return ((along - own) / np.sqrt((total @ total - 2 * peers * along + own).clip(1e-4))).clip(-1, 1)


def median(values: np.ndarray) -> np.ndarray:
    """Along the first axis, without NaN. On a round's few values NumPy's own is mostly overhead."""
    ordered, count = np.sort(values, 0), np.sum(~np.isnan(values), 0, keepdims=True)
    return np.take_along_axis(ordered, np.concatenate([(count - 1) // 2, count // 2]), 0).mean(0)


def as_evidence(updates: Updates, reason: str, **readings: np.ndarray) -> dict[int, Evidence]:
    """The first reading is the score. NaN is one that could not be taken."""
    table = np.column_stack(list(readings.values())).tolist()
    return {
        client: Evidence(row[0], reason=reason, readings=dict(zip(readings, row, strict=True)))
        for client, row in zip(updates.clients, table, strict=True)
    }
