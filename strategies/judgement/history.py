"""A client's readings over time, as the named inputs of the fitted judgement."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.geometry import median
from fedwarden.strategies.detectors.memory import recall, retain

VIEWS = ("now", "lately", "rank", "always", "level")
"""A reading less the peers' median; its running mean; that in the peers' spreads; its long-run mean;
and the running mean of the reading itself."""
_MEMORIES = np.array([3, 15, 3])[:, None]
"""In rounds: the span of one vote, and one over which a slow blend shows."""
_LEAST_SPREAD = 0.01


def inputs_from(
    memory: State, clients: Sequence[int], readings: Mapping[str, np.ndarray], peers: np.ndarray
) -> dict[str, np.ndarray]:
    """`readings` must have the same names in every round."""
    raw = np.column_stack(list(readings.values()))
    now, taken = raw - median(raw[peers]), ~np.isnan(raw)
    taken &= ~np.isnan(now)
    kept, _ = recall(memory, clients, np.zeros((len(raw), 4, raw.shape[1]), np.float32))
    means, counts = kept[:, :3], kept[:, 3]
    counts += taken
    news = np.where(taken[:, None], np.stack([now, now, raw], axis=1) - means, 0)
    means += news / np.minimum(counts[:, None], _MEMORIES).clip(1)
    retain(memory, clients, kept)
    lately, always, level = np.where(counts[:, None] > 0, means, np.nan).swapaxes(0, 1)
    rank = lately / (median(np.abs(lately[peers])) + _LEAST_SPREAD)
    views = zip(VIEWS, (now, lately, rank, always, level), strict=True)
    named = {
        f"{name}.{view}": column
        for view, table in views
        for name, column in zip(readings, table.T, strict=True)
    }
    return named | {
        "rounds": counts.max(1).clip(max=_MEMORIES.max()),
        "peers": np.full(len(raw), peers.sum()),
    }
