"""Arrays that are statistics, not weights. They cast no vote, but are held to their peers' range."""

import re
from collections.abc import Sequence
from fnmatch import translate

import numpy as np

from fedwarden.strategies.admission import Admitted, cast, is_moderate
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
    named = re.compile("|".join(map(translate, (*_KNOWN, *patterns))))
    found = {key for key in keys if named.match(key) or not is_moderate(model[key])}
    if any(array.dtype.kind == "f" for array in model.values()):
        found.update(key for key in keys if model[key].dtype.kind != "f")
    # An unnamed torch BatchNorm is five arrays: weight, bias, mean, variance and a scalar counter.
    for place in range(4, len(keys)):
        counter = model[keys[place]]
        if keys[place].isdigit() and counter.size == 1 and counter.dtype.kind == "i":
            shapes = {model[key].shape for key in keys[place - 4 : place]}
            if len(shapes) == 1 and len(shapes.pop()) == 1:
                found.update(keys[place - 2 : place])
    return [key for key in keys if key in found]


def hold_to_peers(replies: Sequence[Admitted], sent: Arrays, buffers: Sequence[str]) -> None:
    """Clip each far-out or wrongly negative buffer to the range of the other replies'."""
    clipped: dict[int, list[str]] = {}
    for key in buffers:
        if not replies or not sent[key].size:
            continue
        if not is_moderate(sent[key]):  # A constant such as a mask, with no range to speak of.
            for reply in replies:
                reply.arrays[key] = sent[key]
            continue
        values = np.array([reply.arrays[key] for reply in replies], np.float64).reshape(len(replies), -1)
        odd = _odd_rows(values, sent[key].reshape(-1), signed="mean" in key)
        if odd.any():
            usual = values[~odd] if not odd.all() else sent[key].reshape(1, -1)
            for row in np.flatnonzero(odd).tolist():
                held = values[row].clip(usual.min(0), usual.max(0))
                replies[row].arrays[key] = cast(held.reshape(sent[key].shape), sent[key].dtype)
                clipped.setdefault(row, []).append(key)
    for row, keys in clipped.items():
        more = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
        replies[row].remarks.append(f"buffer {keys[0]!r}{more} clipped to the peers' range")


def _odd_rows(values: np.ndarray, sent: np.ndarray, signed: bool) -> np.ndarray:
    is_counter = sent.dtype.kind != "f"
    negative = values.min(1) < 0
    must_be_positive = (sent >= 0).all() if is_counter else not signed and (sent > 0).all()
    odd = negative if must_be_positive and 2 * negative.sum() <= len(values) else np.zeros_like(negative)
    if len(values) < 3:
        return odd
    centre = _median(values)
    distances = np.linalg.norm(values - centre, axis=1)
    step = float(np.linalg.norm(centre - sent))
    if is_counter:
        return odd | (distances > _COUNTER_REACH * max(step, float(_median(distances)), 1))
    reach = _STATISTIC_REACH * (1 + 3 / np.sqrt(sent.size)) * _median(distances)
    return odd | (distances > max(reach, step))


def _median(values: np.ndarray) -> np.ndarray:
    """Along the first axis. On a model's hundreds of small buffers `np.median` is mostly overhead."""
    ordered = np.sort(values, 0)
    return (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2
