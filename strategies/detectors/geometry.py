"""Lengths and angles of rows, and readings as evidence."""

import numpy as np

from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.updates import Updates

TINY = 1e-30


def length(rows: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(np.vecdot(rows, rows)), TINY)


def _inverse_length(rows: np.ndarray) -> np.ndarray:
    """Zero for a row too short to have a direction."""
    lengths = length(rows)
    return (lengths > TINY) / lengths


def unit(rows: np.ndarray) -> np.ndarray:
    return rows * _inverse_length(rows)[..., None]


def cosine(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, others) * _inverse_length(rows) * _inverse_length(others)


def flat(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)


def others(rows: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """For each row, the sum of the other `peers`."""
    counted = (rows.T * peers).T
    return counted.sum(0) - counted


def agreement(rows: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """The cosine of each row with the sum of the other `peers`' directions."""
    scales = _inverse_length(rows)
    total = (peers * scales) @ rows
    along, own = rows @ total * scales, peers & (scales > 0)
    return ((along - own) / np.sqrt(np.maximum(total @ total - 2 * peers * along + own, 1e-4))).clip(-1, 1)


def median(values: np.ndarray) -> np.ndarray:
    """Along the first axis, without NaN. On a round's few values NumPy's own is mostly overhead."""
    ordered = np.sort(values, 0)
    if not np.isnan(ordered[-1]).any():
        return (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2
    count = np.sum(~np.isnan(values), 0, keepdims=True)
    return np.take_along_axis(ordered, np.concatenate([(count - 1) // 2, count // 2]), 0).mean(0)


def as_evidence(
    updates: Updates, reason: str, scores: np.ndarray | None = None, /, **readings: np.ndarray
) -> dict[int, Evidence]:
    """Without `scores`, the first reading is the score. NaN is a reading that could not be taken."""
    table = np.column_stack(list(readings.values()))
    scores = table[:, 0] if scores is None else scores.ravel()
    return {
        client: Evidence(score, reason=reason, readings=dict(zip(readings, row, strict=True)))
        for client, score, row in zip(updates.clients, scores.tolist(), table.tolist(), strict=True)
    }
