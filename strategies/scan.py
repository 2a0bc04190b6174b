"""The one pass over a round's updates. It holds a block of them at a time, never the whole matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedwarden.strategies.kernel import LANES, find_medians, measure, median_network
from fedwarden.strategies.updates import Arrays

SKETCH_WIDTH = 8192
_ROW_PADDING = 16  # Rows a power of two apart would compete for the same cache lines.


@dataclass(frozen=True)
class Scan:
    """One row for each client. A residual is the update less the median of the other reference updates."""

    norms: np.ndarray
    distances: np.ndarray
    """The L2 norm of the residual."""
    peaks: np.ndarray
    """The L∞ norm of the residual: the paper's U."""
    sketches: np.ndarray
    """Blocks of the update added up under secret random signs (a count sketch)."""
    residuals: np.ndarray
    """The same of the residual."""

    @cached_property
    def medians(self) -> np.ndarray:
        return self.sketches - self.residuals

    @cached_property
    def progress(self) -> np.ndarray:
        """How far each update goes along the others' median, as a multiple of that median."""
        along, square = np.vecdot(self.sketches, self.medians), np.vecdot(self.medians, self.medians)
        return along / square.astype(np.float64).clip(1e-60)


def scan(models: Sequence[Arrays], origins: Sequence[Arrays], reference: np.ndarray, seed: int) -> Scan:
    """Measure each `models[i] − origins[i]`, over the origins' keys, against the `reference` rows."""
    keys = list(origins[0])
    lengths = [origins[0][key].size for key in keys]
    width = min(SKETCH_WIDTH, sum(lengths))
    padded = -(-width // LANES) * LANES
    block = np.zeros((len(models), padded + _ROW_PADDING), np.float32)
    medians = np.empty((4, padded), np.float32)
    sketches, totals = np.zeros((2, len(models), width), np.float32), np.zeros((len(models), 3))
    rows = np.flatnonzero(reference)
    # The median of two is their mean, which an attacker drags half of its way. Of three, all three count.
    left_out = reference & (len(models) != 3)
    rng = np.random.default_rng(seed)
    random_signs = rng.choice(np.array([-1, 1], np.float32), 16 * width)
    signs = np.ones(width, np.float32)
    current, pairs = -1, []
    for pieces in _blocks(lengths, width):
        filled = 0
        for layer, piece in pieces:
            if layer != current:
                current, key = layer, keys[layer]
                pairs = [
                    (m[key].reshape(-1), o[key].reshape(-1)) for m, o in zip(models, origins, strict=True)
                ]
            end = filled + piece.stop - piece.start
            precision = np.promote_types(origins[0][key].dtype, np.float32)
            for (model, origin), target in zip(pairs, block[:, filled:end], strict=True):
                np.subtract(model[piece], origin[piece], out=target, dtype=precision)
            filled = end
        find_medians(block, filled, rows, median_network(len(rows)), medians)
        measure(block, filled, left_out, medians, signs, sketches, totals)
        signs = random_signs[rng.integers(15 * width) :]
    return Scan(np.sqrt(totals[:, 0]), np.sqrt(totals[:, 1]), totals[:, 2], *sketches)


def sketch(model: Arrays, seed: int) -> np.ndarray:
    """The sketch of a whole model, comparable with those of updates."""
    nothing = {key: np.broadcast_to(np.zeros((), array.dtype), array.size) for key, array in model.items()}
    return scan([model], [nothing], np.ones(1, bool), seed).sketches[0]


def _blocks(lengths: Sequence[int], width: int) -> Iterator[list[tuple[int, slice]]]:
    """Cut layers of these lengths, laid end to end, into blocks of `width` coordinates."""
    pieces: list[tuple[int, slice]] = []
    room = width
    for layer, length in enumerate(lengths):
        start = 0
        while start < length:
            taken = min(room, length - start)
            pieces.append((layer, slice(start, start + taken)))
            start, room = start + taken, room - taken
            if not room:
                yield pieces
                pieces, room = [], width
    if pieces:
        yield pieces
