"""Arrays that are statistics, not weights. They cast no vote, but are held to their peers' range."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from fedwarden.strategies.admission import Admitted, cast
from fedwarden.strategies.updates import Arrays

_KNOWN = (
    "*running_mean*",
    "*running_var*",
    "*moving_mean*",
    "*moving_var*",
    "*num_batches_tracked",
    "*batch_stats*",
)
_STATISTIC_REACH = 4
_COUNTER_REACH = 100  # Counters follow the number of steps, and honest sizes differ widely.


def find_buffers(model: Arrays, patterns: Sequence[str] = ()) -> list[str]:
    keys = list(model)
    found = {key for key in keys if any(fnmatchcase(key, pattern) for pattern in (*_KNOWN, *patterns))}
    if any(array.dtype.kind == "f" for array in model.values()):
        found.update(key for key in keys if model[key].dtype.kind != "f")
    # An unnamed torch BatchNorm is five arrays: weight, bias, mean, variance and a scalar counter.
    for place in range(4, len(keys)):
        *vectors, counter = (model[key] for key in keys[place - 4 : place + 1])
        alike = all(vector.ndim == 1 and vector.shape == vectors[0].shape for vector in vectors)
        if keys[place].isdigit() and counter.ndim == 0 and counter.dtype.kind == "i" and alike:
            found.update(keys[place - 2 : place])
    return [key for key in keys if key in found]


def hold_to_peers(replies: Sequence[Admitted], sent: Arrays, buffers: Sequence[str]) -> None:
    """Clip each far-out or wrongly negative buffer to the range of the other replies'."""
    clipped: dict[int, list[str]] = {}
    for key in buffers:
        if not replies or not sent[key].size:
            continue
        values = np.stack([reply.arrays[key].reshape(-1) for reply in replies], dtype=np.float64)
        odd = _odd_rows(values, sent[key].reshape(-1))
        if odd.any():
            usual = values[~odd] if not odd.all() else sent[key].reshape(1, -1)
            for row in np.flatnonzero(odd):
                held = values[row].clip(usual.min(0), usual.max(0))
                replies[row].arrays[key] = cast(held.reshape(sent[key].shape), sent[key].dtype)
                clipped.setdefault(row, []).append(key)
    for row, keys in clipped.items():
        more = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
        replies[row].remarks.append(f"buffer {keys[0]!r}{more} clipped to the peers' range")


def _odd_rows(values: np.ndarray, sent: np.ndarray) -> np.ndarray:
    is_counter = sent.dtype.kind != "f"
    negative = (values < 0).any(1)
    must_be_positive = (sent >= 0).all() if is_counter else (sent > 0).all()
    odd = negative if must_be_positive and 2 * negative.sum() <= len(values) else np.zeros_like(negative)
    if len(values) < 3:
        return odd
    centre = np.median(values, 0)
    distances = np.linalg.norm(values - centre, axis=1)
    step = float(np.linalg.norm(centre - sent))
    if is_counter:
        return odd | (distances > _COUNTER_REACH * max(step, float(np.median(distances)), 1))
    reach = _STATISTIC_REACH * (1 + 3 / np.sqrt(sent.size)) * np.median(distances)
    return odd | (distances > max(reach, step))
