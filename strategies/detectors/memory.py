"""A row of numbers for each client, kept for the most recent ones."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from fedwarden.state_file import State

_MOST_BYTES, _MOST_CLIENTS = 8 << 20, 2000
"""With these the whole state of 100,000 passing clients stays under 100 MB, and is quick to save."""


def recall(memory: State, clients: Sequence[int], like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each client's row, with zeros of the form of `like` for an unknown one, and which are known."""
    rows, known = np.zeros(like.shape, like.dtype), np.zeros(len(like), bool)
    for row, client in enumerate(clients):
        if (kept := memory.get(str(client))) is not None and kept.shape == like.shape[1:]:
            rows[row], known[row] = kept, True
    return rows, known


def retain(memory: State, clients: Sequence[int], rows: np.ndarray) -> None:
    for client, row in zip(clients, rows, strict=True):
        memory.pop(str(client), None)
        memory[str(client)] = row.copy()  # A view would keep the whole round's matrix alive.
    room = max(2 * len(rows), min(_MOST_CLIENTS, _MOST_BYTES // rows[0].nbytes))
    for oldest in list(islice(memory, max(0, len(memory) - room))):
        del memory[oldest]


def swap(memory: State, clients: Sequence[int], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Retain `rows`, and recall those that they replace."""
    earlier = recall(memory, clients, rows)
    retain(memory, clients, rows)
    return earlier


def running_mean(memory: State, clients: Sequence[int], rows: np.ndarray, kept: float) -> np.ndarray:
    earlier, known = recall(memory, clients, rows)
    means = rows + ((earlier - rows).T * np.float32(kept * known)).T
    retain(memory, clients, means)
    return means
