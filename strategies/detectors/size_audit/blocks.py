"""A few small blocks of the model, chosen in secret, so that cost does not grow with the model."""

import math

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.updates import Updates

# Enough for a spectrum, and small enough to whiten in a fraction of a millisecond.
_ROWS, _COLUMNS = 32, 64
FEWEST_WEIGHTS = _COLUMNS


def choose_blocks(updates: Updates) -> list[State]:
    """Of the layers that most clients change: the first, the largest between, and the last."""
    rng = np.random.default_rng([updates.seed, _ROWS])
    shapes = {key: array.shape for key, array in updates.base.items() if array.size >= FEWEST_WEIGHTS}
    layers = [key for key, shape in shapes.items() if len(shape) > 1] or list(shapes)
    offered = ({"key": key, "places": _places(shapes[key], rng)} for key in layers)
    blocks: list[State] = [block for block in offered if np.median(cut(updates, block).any(axis=(1, 2)))]
    if between := blocks[1:-1]:
        blocks[1:-1] = [max(between, key=lambda block: (block["places"].size, rng.random()))]
    return blocks


def cut(updates: Updates, block: State) -> np.ndarray:
    """Each client's update of one block."""
    both = updates.models, updates.origins or [updates.base]
    returned, sent = (np.array([one[block["key"]].take(block["places"]) for one in side]) for side in both)
    return np.subtract(returned, sent, dtype=float)


def is_patterned(updates: Updates, block: State) -> bool:
    """Whether clients differ in clearly fewer directions than plain noise does, as sums of gradients do."""
    own = (parts := cut(updates, block)) - parts.mean(axis=0)
    gram, (height, width) = own @ own.swapaxes(1, 2), own.shape[1:]
    of_noise = (height + width + 1) / (height * width) * np.trace(gram, axis1=1, axis2=2) ** 2
    return bool(np.median(np.square(gram).sum(axis=(1, 2)) - 1.25 * of_noise) > 0)


def _places(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Some units and some inputs of a layer, with the shorter side first in any layout."""
    size = math.prod(shape)
    # A kernel holds its units first in PyTorch and last in Keras.
    height = shape[0] if len(shape) == 2 or shape[0] >= shape[-1] else size // shape[-1]
    width = size // height
    if min(height, width) == 1:
        width = min(_COLUMNS, math.isqrt(size))
        height = size // width
    sides = zip((height, width), (_COLUMNS, _ROWS) if height > width else (_ROWS, _COLUMNS), strict=True)
    rows, columns = (np.sort(rng.choice(side, min(side, most), replace=False)) for side, most in sides)
    places = rows[:, None] * width + columns
    return places.T.copy() if height > width else places
