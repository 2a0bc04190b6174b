"""A client's readings over time, as the inputs of the fitted judgement."""

from collections.abc import Sequence

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.geometry import median
from fedwarden.strategies.detectors.memory import recall, retain

VIEWS = {
    "now": "the reading less the peers' median",
    "lately": "the running mean of that",
    "always": "its long-run mean",
    "rise": "how far it has moved since the client's first rounds",
    "rank": "`lately`, in the peers' spreads",
    "lasting_rank": "`always`, in the peers' spreads",
    "level": "the running mean of the reading itself",
}
_FIRST = 4
"""These rounds show what a client is like. After them age says nothing, or late attacks would pass."""
_MEMORIES = np.array([3, 15, _FIRST, 8, 3], np.float32)[:, None]
"""In rounds: the span of one vote, one over which a slow blend shows, and a steady one for spreads."""
_LEAST_SPREAD = 0.01


def input_names(readings: Sequence[str]) -> list[str]:
    named = [f"{reading}.{view}" for view in VIEWS for reading in readings]
    return [*named, "rounds", "peers", "size", f"{readings[0]}.for_size"]


def inputs_from(
    memory: State, clients: Sequence[int], raw: np.ndarray, sizes: np.ndarray, peers: np.ndarray
) -> np.ndarray:
    """A row of `input_names` for each row of readings, which begins with the log of the update's length.

    `sizes` are multiples of the median.
    """
    now = raw - median(raw[peers])
    taken, spreads = ~np.isnan(now), np.broadcast_to(median(np.abs(now[peers])), now.shape)
    kept, _ = recall(memory, clients, np.zeros((len(raw), 1 + len(_MEMORIES), raw.shape[1]), np.float32))
    counts, means = kept[:, 0], kept[:, 1:]
    counts += taken
    news = np.where(taken[:, None], np.stack([now, now, now, spreads, raw], axis=1) - means, 0)
    news[:, 2] *= counts <= _FIRST
    means += news / np.minimum(counts[:, None], _MEMORIES).clip(1)
    retain(memory, clients, kept)
    lately, always, first, spread, level = np.where(counts[:, None] > 0, means, np.nan).swapaxes(0, 1)
    ranks = lately / (spread + _LEAST_SPREAD), always / (median(np.abs(always[peers])) + _LEAST_SPREAD)
    context = counts.max(1).clip(max=_FIRST), np.full(len(raw), peers.sum()), np.log(sizes)
    views = now, lately, always, lately - first, *ranks, level
    return np.column_stack([*views, *context, lately[:, 0] - np.log(sizes) / 2]).astype(np.float32)
