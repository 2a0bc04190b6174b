"""What the baselines share: narrower sketches, and a threshold for scores that were published without one."""

from functools import lru_cache

import numpy as np

from fedwarden.strategies.updates import Updates

MAD_TO_DEVIATION = 1.4826


def narrowed(updates: Updates, width: int) -> np.ndarray:
    """The sketches folded to at most `width` columns, alike in every round, keeping inner products."""
    sketches = updates.sketches
    if sketches.shape[1] <= width:
        return sketches.astype(np.float32)
    signs = _signs(updates.seed, sketches.shape[1])
    folded = np.zeros((len(sketches), width), np.float32)
    for start in range(0, sketches.shape[1], width):
        block = sketches[:, start : start + width]
        folded[:, : block.shape[1]] += block * signs[start : start + width]
    return folded


@lru_cache(maxsize=1)
def _signs(seed: int, count: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(np.array([-1, 1], np.float32), count)


def outlier_fence(scores: np.ndarray) -> float:
    """The median plus three robust standard deviations, each taken as at least 1."""
    centre = np.median(scores)
    return float(centre + 3 * max(1.0, MAD_TO_DEVIATION * np.median(np.abs(scores - centre))))
