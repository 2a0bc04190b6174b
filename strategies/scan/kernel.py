"""The compiled inner loop: every client's distance from the median of the others, in one pass.

All leave-one-out medians of a coordinate follow from the two or three central values of the whole
column. A sorting network, pruned to those outputs, finds them for many coordinates at once.
"""

from functools import lru_cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from fedwarden.strategies.compiled import compiled

LANES = 64
"""Coordinates sorted together: few enough that a hundred clients' worth stays in the first-level cache."""


@lru_cache(maxsize=32)
def median_network(rows: int) -> np.ndarray:
    """The comparators of Batcher's odd-even merge sort that the central outputs depend on."""
    comparators = []
    merged = 1
    while merged < rows:
        gap = merged
        while gap:
            for start in range(gap % merged, rows - gap, 2 * gap):
                for low in range(start, min(start + gap, rows - gap)):
                    if low // (2 * merged) == (low + gap) // (2 * merged):
                        comparators.append((low, low + gap))
            gap //= 2
        merged *= 2
    needed = {rows // 2 - 1, rows // 2, (rows + 1) // 2}
    kept = []
    for pair in reversed(comparators):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], np.uint32).reshape(-1, 2)


@intrinsic
def _order(_: Any, work: Any, low: Any, high: Any) -> Any:
    """Swap lanes between two rows so that row `low` has the lesser of each pair.

    Written as one vector operation, since a loop would check at every step whether the rows overlap.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        rows = builder.bitcast(data, ir.VectorType(ir.FloatType(), LANES).as_pointer())
        places = [builder.gep(rows, [row]) for row in arguments[1:]]
        first, second = (builder.load(place, align=4) for place in places)
        for place, comparison in zip(places, "<>", strict=True):
            keep_first = builder.fcmp_ordered(comparison, first, second)
            builder.store(builder.select(keep_first, first, second), place, align=4)

    return numba.void(work, numba.intp, numba.intp), build


@compiled(fastmath=True)
def find_medians(
    block: np.ndarray, width: int, rows: np.ndarray, network: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with the median of `rows`, and what it becomes without a lower, higher or equal value."""
    count = len(rows)
    room = np.empty((count + 1) * LANES, np.float32)
    skip = -np.intp(room.ctypes.data) // 4 % 16  # Rows that begin on a cache line load twice as fast.
    work = room[skip : skip + count * LANES].reshape(count, LANES)
    below, middle, above = (
        work[max(count // 2 - 1, 0)],
        work[count // 2],
        work[min((count + 1) // 2, count - 1)],
    )
    half, odd = np.float32(0.5), count % 2 == 1
    for start in range(0, width, LANES):
        at = np.uintp(start)
        for place in range(count):
            row = np.uintp(rows[place])
            for lane in range(np.uintp(LANES)):
                work[place, lane] = block[row, at + lane]
        for step in range(len(network)):
            _order(work, network[step, 0], network[step, 1])  # type: ignore[call-arg]
        for lane in range(np.uintp(LANES)):
            low, high = below[lane], above[lane]
            centre = middle[lane] if odd else half * (low + high)
            out[0, at + lane] = centre
            out[1, at + lane] = half * (centre + high) if odd else high
            out[2, at + lane] = half * (low + centre) if odd else low
            out[3, at + lane] = half * (low + high)


@compiled(fastmath=True)
def measure(
    block: np.ndarray,
    width: int,
    left_out: np.ndarray,
    medians: np.ndarray,
    signs: np.ndarray,
    sketches: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add each row and its residual to `sketches`; to `totals`, both squared norms and the peak."""
    for row in range(len(block)):
        values, sketch, residual_sketch = block[row], sketches[0, row], sketches[1, row]
        step = int(left_out[row])
        median, lower, higher, equal = medians[0], medians[step], medians[2 * step], medians[3 * step]
        norm, distance, peak = np.float32(0), np.float32(0), np.int32(0)
        for i in range(width):
            value, pivot, sign, if_lower, if_higher, if_equal = (
                values[i],
                median[i],
                signs[i],
                lower[i],
                higher[i],
                equal[i],
            )
            residual = value - (if_lower if value < pivot else if_higher if value > pivot else if_equal)
            norm += value * value
            distance += residual * residual
            sketch[i] += sign * value
            residual_sketch[i] += sign * residual
            # Non-negative floats order as their bits do, and the compiler vectorises an integer maximum.
            peak = max(peak, np.float32(abs(residual)).view(np.int32))
        totals[row, 0] += norm
        totals[row, 1] += distance
        totals[row, 2] = max(totals[row, 2], np.int32(peak).view(np.float32))
