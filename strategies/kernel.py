"""The compiled inner loop: every client's distance from the median of the others, in one pass.

All leave-one-out medians of a coordinate follow from the two or three central values of the whole
column. A sorting network, pruned to those outputs, finds them for many coordinates at once.
"""

from functools import lru_cache

import numba
import numpy as np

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


@numba.njit(cache=True, nogil=True, fastmath=True)
def find_medians(
    block: np.ndarray, width: int, rows: np.ndarray, network: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with the median of `rows`, and what it becomes without a lower, higher or equal value."""
    count = len(rows)
    work = np.empty((count, LANES), np.float32)
    half = np.float32(0.5)
    for start in range(0, width, LANES):
        for place in range(count):
            source = block[rows[place], start : start + LANES]
            for lane in range(LANES):
                work[place, lane] = source[lane]
        for step in range(len(network)):
            low, high = network[step, 0], network[step, 1]
            for lane in range(LANES):
                first, second = work[low, lane], work[high, lane]
                work[low, lane] = min(first, second)
                work[high, lane] = max(first, second)
        below, middle, above = (
            work[max(count // 2 - 1, 0)],
            work[count // 2],
            work[min((count + 1) // 2, count - 1)],
        )
        median, without_lower = out[0, start : start + LANES], out[1, start : start + LANES]
        without_higher, without_equal = out[2, start : start + LANES], out[3, start : start + LANES]
        for lane in range(LANES):
            without_equal[lane] = half * (below[lane] + above[lane])
        if count % 2:
            for lane in range(LANES):
                median[lane] = middle[lane]
                without_lower[lane] = half * (middle[lane] + above[lane])
                without_higher[lane] = half * (below[lane] + middle[lane])
        else:
            for lane in range(LANES):
                median[lane] = without_equal[lane]
                without_lower[lane] = above[lane]
                without_higher[lane] = below[lane]


@numba.njit(cache=True, nogil=True, fastmath=True)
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
    residuals = np.empty(width, np.float32)
    # Without their sign bit floats order as integers do, and the compiler vectorises an integer maximum.
    residual_bits = residuals.view(np.int32)
    median, without_lower, without_higher, without_equal = medians[0], medians[1], medians[2], medians[3]
    for row in range(len(block)):
        values, sketch, residual_sketch = block[row], sketches[0, row], sketches[1, row]
        if left_out[row]:
            for i in range(width):
                value, pivot = values[i], median[i]
                lower, higher, equal = without_lower[i], without_higher[i], without_equal[i]
                residuals[i] = value - (lower if value < pivot else higher if value > pivot else equal)
        else:
            for i in range(width):
                residuals[i] = values[i] - median[i]
        norm, distance = np.float32(0), np.float32(0)
        for i in range(width):
            norm += values[i] * values[i]
            distance += residuals[i] * residuals[i]
            sketch[i] += signs[i] * values[i]
            residual_sketch[i] += signs[i] * residuals[i]
        largest = np.int32(0)
        for i in range(width):
            largest = max(largest, np.int32(residual_bits[i] & 0x7FFFFFFF))
        residual_bits[0] = largest
        totals[row, 0] += norm
        totals[row, 1] += distance
        totals[row, 2] = max(totals[row, 2], residuals[0])
