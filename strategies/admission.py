"""Stage 1: check a reply against the model that was sent."""

import math
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from fedwarden.strategies.updates import Arrays

LARGEST_SIZE = 2**63 - 1
REAL_KINDS = "fiub"
_LARGEST_SQUARE = 1e36  # Still fits float32, in which distances are summed.


class Refused(Exception):
    """The reply cannot be used. This costs its sender the round, and nobody else anything."""


@dataclass
class Admitted:
    arrays: dict[str, np.ndarray]
    """In the keys, order and dtypes of the model that was sent."""
    size: int
    remarks: list[str] = field(default_factory=list)
    """What had to be mended."""


def admit(arrays: Arrays, size: object, sent: Arrays) -> Admitted:
    if missing := sent.keys() - arrays.keys():
        raise Refused(f"array {min(missing)!r:.60} is missing")
    if extra := arrays.keys() - sent.keys():
        raise Refused(f"array {min(extra)!r:.60} is not part of the model")
    admitted, converted = Admitted({}, whole_size(size)), set()
    for key, original in sent.items():
        array = np.asarray(arrays[key])
        if array.shape != original.shape:
            raise Refused(f"array {key!r:.60} has shape {array.shape!s:.60}, not {original.shape}")
        if array.dtype != original.dtype:
            converted.add(str(array.dtype))
            array = _convert(key, array, original.dtype)
        # A model may hold a constant that is not finite, such as an attention mask.
        if not is_moderate(array) and not np.array_equal(array, original, equal_nan=True):
            check_finite(key, array)
        admitted.arrays[key] = array
    if converted:
        admitted.remarks.append(
            f"its {' and '.join(sorted(converted))} arrays were cast to the model's dtypes"
        )
    return admitted


def whole_size(size: object) -> int:
    if isinstance(size, bool) or not isinstance(size, Real):
        raise Refused("it reports no size" if size is None else "its size is not a single number")
    if abs(size) > LARGEST_SIZE:  # type: ignore[operator]
        raise Refused("its size is beyond 2^63 − 1")
    if not (size > 0 and size == math.floor(size)):  # type: ignore[operator]
        raise Refused(f"its size {size} is not a positive whole number")
    return int(size)  # type: ignore[call-overload]


def is_moderate(array: np.ndarray) -> bool:
    """Whether all values are finite, and small enough to be squared and summed."""
    if array.dtype.kind != "f":
        return True
    wide = array.astype(np.float32) if array.itemsize < 4 else array
    return float(np.vdot(wide, wide)) < _LARGEST_SQUARE


def check_finite(key: str, array: np.ndarray) -> None:
    if not is_moderate(array):
        problem = "absurdly large values" if np.isfinite(array).all() else "NaN or infinity"
        raise Refused(f"array {key!r:.60} holds {problem}")


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`array` as `dtype`, rounded to the nearest value that an integer type can hold."""
    if array.dtype == dtype:
        return array
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        highest = np.floor(np.nextafter(float(limits.max) + 1, 0))
        array = np.rint(array.astype(np.float64)).clip(limits.min, highest)
    elif dtype.kind == "b":
        array = array >= 0.5
    with np.errstate(over="ignore"):
        return np.asarray(array).astype(dtype)


def _convert(key: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if array.dtype.kind not in REAL_KINDS:
        raise Refused(f"array {key!r:.60} has dtype {array.dtype!s:.40}, which is not real")
    if dtype.kind == "f" and array.dtype.kind != "f" and array.ndim:
        raise Refused(f"array {key!r:.60} has dtype {array.dtype}, not {dtype}")
    if dtype.kind != "f":
        check_finite(key, array)
    return cast(array, dtype)
