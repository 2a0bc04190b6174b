"""A few small blocks of the model, chosen once and in secret, so that cost does not grow with the model."""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.updates import Updates

FEWEST_WEIGHTS = 100
_BLOCKS = 4
_ROWS = 32
_COLUMNS = 96
_THINNEST = 8
_PATTERNED = 1.25


def choose_blocks(updates: Updates) -> list[State]:
    """Blocks that the clients changed: of the first and the last layer, and then the largest.

    Each is an array's key, a matrix of places in it, and for those two layers an `end`.
    """
    rng = np.random.default_rng([updates.seed, _BLOCKS])
    offered: list[State] = [
        {"key": key, "places": places}
        for key, array in updates.base.items()
        for places in _places(array.shape, rng)
    ]
    layers = [block for block in offered if updates.base[block["key"]].ndim > 1]
    if len({block["key"] for block in layers}) > 1:
        for end, block in (("input", layers[0]), ("output", layers[-1])):
            if min(_as_matrix(updates.base[block["key"]].shape)) >= _THINNEST:
                block["end"] = end
    offered.sort(key=lambda block: ("end" not in block, -block["places"].size, rng.random()))
    chosen: list[State] = []
    for block in offered:
        largest = max((other["places"].size for other in chosen), default=0)
        if len(chosen) == _BLOCKS or ("end" not in block and 8 * block["places"].size < largest):
            break
        if cut(updates, block).any(axis=(1, 2)).mean() > 0.5:
            chosen.append(block)
    return chosen if sum(block["places"].size for block in chosen) >= FEWEST_WEIGHTS else []


def cut(updates: Updates, block: State) -> np.ndarray:
    """Each client's update of one block, as a share of the length of its whole update."""
    key, places = block["key"], block["places"]
    taken = np.stack([model[key].take(places) for model in updates.models])
    precise = np.promote_types(taken.dtype, np.float32)
    with np.errstate(all="ignore"):
        change = np.subtract(taken, updates.base[key].take(places), dtype=precise)
        change /= updates.norms.astype(precise)[:, None, None]
    change[~np.isfinite(change).all(axis=(1, 2))] = 0
    return change.astype(np.float32, copy=False)


def is_patterned(changes: np.ndarray) -> bool:
    """Whether the clients differ in fewer directions than independent noise does, as sums of gradients do."""
    _, height, width = changes.shape
    own = changes - changes.mean(axis=0)
    own -= own.mean(axis=(1, 2), keepdims=True)
    gram = (own @ own.swapaxes(1, 2)).astype(float)
    of_noise = (height + width + 1) / (height * width) * np.trace(gram, axis1=1, axis2=2) ** 2
    return bool(np.median(np.square(gram).sum(axis=(1, 2)) - _PATTERNED * of_noise) > 0)


def _as_matrix(shape: tuple[int, ...]) -> tuple[int, int]:
    """Kernels hold their outputs first in PyTorch and last in Keras."""
    size = int(np.prod(shape))
    height = shape[0] if len(shape) == 2 or shape[0] >= shape[-1] else size // shape[-1]
    return height, size // height


def _places(shape: tuple[int, ...], rng: np.random.Generator) -> list[np.ndarray]:
    size = int(np.prod(shape))
    if size < 2:
        return []
    height, width = _as_matrix(shape)
    if min(height, width) < _THINNEST:
        return _scattered(size, rng)
    tall = height > width and width < _COLUMNS
    most_rows, most_columns = (_COLUMNS, _ROWS) if tall else (_ROWS, _COLUMNS)
    rows = rng.choice(height, min(height, most_rows), replace=False)
    columns = rng.integers(max(0, width - most_columns) + 1) + np.arange(min(width, most_columns))
    places = np.sort(rows)[:, None] * width + columns
    return [places.T.copy() if tall else places]


def _scattered(size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """For an array that shows no layer's layout: short runs from all over it."""
    width = min(_COLUMNS, int(np.ceil(np.sqrt(size))))
    runs = rng.choice(size // width, min(size // width, _ROWS * _BLOCKS), replace=False)
    return [part[:, None] * width + np.arange(width) for part in np.array_split(runs, -(-len(runs) // _ROWS))]
