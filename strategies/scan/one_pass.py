"""The one pass over a round's updates. It holds a block of them at a time, never the whole matrix."""

import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial, reduce

import numpy as np

from fedwarden.strategies.scan.kernel import LANES, find_medians, measure, median_network

SKETCH_WIDTH = 8192
_ROW_PADDING = 16  # Rows a power of two apart would compete for the same cache lines.
_PARTS = 4  # The same on every machine, so that the sums round alike.
_WORTH_THREADS = 1000

_Arrays = Mapping[str, np.ndarray]
_Block = list[tuple[str, slice]]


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


def scan(models: Sequence[_Arrays], origins: Sequence[_Arrays], reference: np.ndarray, seed: int) -> Scan:
    """Measure each `models[i] − origins[i]`, over the origins' keys, against the `reference` rows."""
    width, signed = _plan(tuple((key, array.size) for key, array in origins[0].items()), seed)
    add_up = partial(_add_up, models, origins, reference, width)
    if len(signed) < _PARTS**2 or len(models) * len(signed) < _WORTH_THREADS:
        parts = [add_up(signed)]
    else:
        step = -(-len(signed) // _PARTS)
        with ThreadPoolExecutor(min(_PARTS, os.cpu_count() or 1)) as pool:
            parts = list(pool.map(add_up, (signed[at : at + step] for at in range(0, len(signed), step))))
    totals = np.stack([totals for _, totals in parts])
    norms, distances, _ = np.sqrt(totals.sum(0)).T
    return Scan(
        norms, distances, totals[:, :, 2].max(0), *reduce(operator.iadd, (sketches for sketches, _ in parts))
    )


@lru_cache(maxsize=1)
def _plan(lengths: tuple[tuple[str, int], ...], seed: int) -> tuple[int, list[tuple[_Block, np.ndarray]]]:
    """The width of a sketch, and each block with its signs."""
    width = min(SKETCH_WIDTH, sum(length for _, length in lengths))
    blocks, rng = list(_blocks(dict(lengths), width)), np.random.default_rng(seed)
    random_signs = rng.integers(2, size=4 * width, dtype=np.int8) * np.float32(2) - 1
    signs = (random_signs[at:] for at in rng.integers(3 * width, size=len(blocks) - 1))
    return width, list(zip(blocks, [np.ones(width, np.float32), *signs], strict=True))


def _add_up(
    models: Sequence[_Arrays],
    origins: Sequence[_Arrays],
    reference: np.ndarray,
    width: int,
    signed_blocks: Sequence[tuple[_Block, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel's sketches and totals over these blocks."""
    padded = -(-width // LANES) * LANES
    block = np.zeros((len(models), padded + _ROW_PADDING), np.float32)
    medians = np.empty((4, padded), np.float32)
    sketches, totals = np.zeros((2, len(models), width), np.float32), np.zeros((len(models), 3))
    rows = np.flatnonzero(reference)
    # The median of two is their mean, which an attacker drags half of its way. Of three, all three count.
    left_out = reference & (len(models) != 3)
    current, pairs = None, []
    for pieces, signs in signed_blocks:
        filled = 0
        for key, piece in pieces:
            if key != current:
                current = key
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
    return sketches, totals


def sketch(model: _Arrays, seed: int) -> np.ndarray:
    """The sketch of a whole model, comparable with those of updates."""
    nothing = {key: np.broadcast_to(np.zeros((), array.dtype), array.size) for key, array in model.items()}
    return scan([model], [nothing], np.ones(1, bool), seed).sketches[0]


def _blocks(lengths: Mapping[str, int], width: int) -> Iterator[_Block]:
    """Cut layers of these lengths, laid end to end, into blocks of `width` coordinates."""
    pieces: _Block = []
    room = width
    for key, length in lengths.items():
        start = 0
        while start < length:
            taken = min(room, length - start)
            pieces.append((key, slice(start, start + taken)))
            start, room = start + taken, room - taken
            if not room:
                yield pieces
                pieces, room = [], width
    if pieces:
        yield pieces
