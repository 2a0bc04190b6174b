"""Arrays that are statistics, not weights. They cast no vote, but are held near their peers'."""

import re
from collections.abc import Sequence
from fnmatch import translate

import numpy as np

from fedwarden.strategies.admission import LARGEST_VALUE, Admitted, cast, is_moderate
from fedwarden.strategies.detectors.geometry import median
from fedwarden.strategies.updates import Arrays

_NAMED = r".*((running|moving)_(mean|var)|num_batches_tracked|batch_stats|activation_post_process|fake_quant)"
_VARIANCE = re.compile(r"(running|moving)_var|batch_stats.*var$")
_WEIGHT = re.compile(r"(weight|bias|gamma|beta|scale)$")
REACH = 4  # Times the peers' usual distance from their median, as in Tukey's fences for "far out".
_COUNTER_REACH = 100  # Counters follow the number of steps, and honest sizes differ that widely.
# How much stronger an honest site's signal may be: as it arrives, and once a BatchNorm has levelled it.
GAIN, _LEVELLED_GAIN = 5, 2
_AGREEMENT = 100  # Sampling alone makes two sites' statistics differ by one part in this many, or more.


def find_buffers(model: Arrays, patterns: Sequence[str] = ()) -> list[str]:
    named = re.compile("|".join([_NAMED, *map(translate, patterns)]))
    found = {key for key, array in model.items() if named.match(key) or not is_moderate(array)}
    if any(array.dtype.kind == "f" for array in model.values()):
        found.update(key for key in model if model[key].dtype.kind != "f")
    found.update(*find_statistics(model).items())
    return [key for key in model if key in found]


def find_statistics(model: Arrays) -> dict[str, str]:
    """The key of each BatchNorm's variance, in order, with that of its mean. Known by name or by place."""
    keys, arrays, found = list(model), list(model.values()), {}
    place = len(keys) - 1
    while place >= 0:  # From the end, since after a ReLU a mean looks like a variance.
        key = keys[place]
        if _VARIANCE.search(key):
            mean = re.sub(r"var(iance)?(?!.*var)", "mean", key)
            found[key] = mean if mean in model else key
        elif not _WEIGHT.search(key) and (count := _batch_norm_ending_at(arrays, place)):
            found[key] = keys[place - 1]
            place -= count - 1
        place -= 1
    return dict(reversed(found.items()))


def _batch_norm_ending_at(arrays: list[np.ndarray], place: int) -> int:
    """Its number of arrays, or 0. Torch and Keras list γ, β, mean, variance, and torch adds a counter."""
    variance, run = arrays[place], 1
    if variance.ndim != 1 or variance.dtype.kind != "f" or not variance.size:
        return 0
    while run < min(4, place + 1) and arrays[place - run].shape == variance.shape:
        run += 1
    if run > 1 and any(one.size == 1 and one.dtype.kind == "i" for one in arrays[place + 1 : place + 2]):
        return run
    if run < 3 or variance.min() < 0 or not variance.any():
        return 0
    # Where LayerNorms follow each other, a scale stands in β's place.
    beta = arrays[place - 2]
    return run if beta.min() <= 0 or (run == 4 and beta.sum() < arrays[place - 3].sum()) else 0


def hold_to_peers(
    replies: Sequence[Admitted], sent: Arrays, buffers: Sequence[str], origins: Sequence[Arrays] = ()
) -> None:
    """Where a buffer lies further out than another site's data can explain, put the peers' median.

    `origins` gives what each reply's client was sent, where the clients were not all sent `sent`.
    """
    statistics = find_statistics(sent) if buffers else {}
    variance_of = {mean: key for key, mean in statistics.items()} | {key: key for key in statistics}
    held: dict[int, list[str]] = {}
    for key in (key for key in buffers if replies and sent[key].size):
        values, variance = rows([reply.arrays[key] for reply in replies]), variance_of.get(key)
        centre = median(values)
        gain = GAIN if variance in (None, next(iter(statistics), None)) else _LEVELLED_GAIN
        signal, change = length(centre), gain**2 - 1 if variance == key else gain - 1
        if variance and variance != key:
            deviations = np.sqrt(np.abs(median(rows([reply.arrays[variance] for reply in replies]))))
            signal = float(np.hypot(signal, length(deviations)))
        odd = far_out(values, sent[key], signal, change)
        if origins:
            shifts = tame(rows([origin[key] for origin in origins])) - tame(sent[key].reshape(-1))
            odd &= far_out(values - shifts, sent[key], signal, change)
        is_counter = sent[key].dtype.kind == "i" and not sent[key].ndim
        if (variance == key or is_counter) and centre.min() >= 0:
            odd |= values.min(1) < 0
        for row in np.flatnonzero(odd).tolist():
            replies[row].arrays[key] = cast(centre.reshape(sent[key].shape), sent[key].dtype)
            held.setdefault(row, []).append(key)
    for row, keys in held.items():
        replies[row].remarks.append(f"buffer {first_of(keys)} clipped to the peers' median")


def far_out(values: np.ndarray, sent: np.ndarray, signal: float, change: float) -> np.ndarray:
    """The rows that lie far from the median row, and further than `change` times the length `signal`."""
    if len(values) < 3:
        return np.zeros(len(values), bool)
    wild = ~(np.abs(values) < LARGEST_VALUE)
    centre = median(values := tame(values))
    distances = np.linalg.norm(values - centre, axis=1)
    usual, step = float(median(distances)), length(centre - tame(sent.reshape(-1)))
    if sent.dtype.kind == "f":
        # A slow running average is mostly what was sent. On that part a liar's gain would compound.
        fresh = min(signal, max(_AGREEMENT * usual, signal / _AGREEMENT))
        # The distances of a few values vary more than those of many.
        limit = max(REACH * (1 + 3 / np.sqrt(sent.size)) * usual, step, change * fresh)
    else:
        limit = _COUNTER_REACH * max(step, usual, 1)
    # A mask's infinities must stay where most keep them, and a range's must go where most have learned it.
    return (distances > limit) | (wild != (2 * wild.sum(0) > len(values))).any(1)


def first_of(keys: Sequence[str]) -> str:
    return f"{keys[0]!r:.60}" + (f" and {len(keys) - 1} more" if len(keys) > 1 else "")


def rows(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.array(arrays, np.float64).reshape(len(arrays), -1)


def tame(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float64, copy=False)
    return np.where(np.abs(values) < LARGEST_VALUE, values, 0)


def length(values: np.ndarray) -> float:
    return float(np.linalg.norm(tame(values)))
