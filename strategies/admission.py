"""Check a reply against the model that was sent."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedwarden.strategies.updates import Arrays

LARGEST_SIZE = 2**63 - 1
REAL_KINDS = "fiub"
LARGEST_VALUE = 1e18  # Its square still fits float32, in which distances are summed.


class Refused(Exception):
    """The reply cannot be used. This costs its sender the round, and nobody else anything."""


@dataclass
class Admitted:
    arrays: dict[str, np.ndarray]
    """In the keys, order and dtypes of the model that was sent."""
    size: float
    """An int where it is whole."""
    remarks: list[str] = field(default_factory=list)
    """What had to be mended."""


def admit(arrays: Arrays, size: object, sent: Arrays) -> Admitted:
    if missing := sent.keys() - arrays.keys():
        raise Refused(f"array {min(missing)!r:.60} is missing")
    if extra := arrays.keys() - sent.keys():
        raise Refused(f"array {min(extra)!r:.60} is not part of the model")
    admitted, converted = Admitted({}, real_size(size)), set()
    for key, original in sent.items():
        array = np.asarray(arrays[key])
        if array.shape != original.shape:
            raise Refused(f"array {key!r:.60} has shape {array.shape!s:.60}, not {original.shape}")
        if array.dtype != original.dtype:
            converted.add(str(array.dtype))
            array = _convert(key, array, original.dtype)
        check_finite(key, array, original)
        admitted.arrays[key] = array
    if converted:
        admitted.remarks.append(
            f"its {' and '.join(sorted(converted))} arrays were cast to the model's dtypes"
        )
    return admitted


def real_size(size: Any) -> float:
    if isinstance(size, bool) or not isinstance(size, int | float | np.integer | np.floating):
        raise Refused("it reports no size" if size is None else "its size is not a single number")
    if size > LARGEST_SIZE or size < -LARGEST_SIZE:
        raise Refused("its size is beyond 2^63 − 1")
    if not size > 0:
        raise Refused(f"its size {size} is not a positive number")
    return int(size) if size == int(size) else float(size)


def is_moderate(array: np.ndarray) -> bool:
    """Whether all values are finite, and small enough to be squared and summed."""
    if array.dtype.kind != "f":
        return True
    wide = array.astype(np.float32) if array.itemsize < 4 else array
    return float(np.vdot(wide, wide)) < LARGEST_VALUE**2


def check_finite(key: str, array: np.ndarray, sent: np.ndarray | None = None) -> None:
    """Values that were sent out so may come back: a mask's, or a range's that is not learned yet."""
    if is_moderate(array):
        return
    if sent is not None and sent.shape == array.shape:
        array = array[(array != sent) & ~(np.isnan(array) & np.isnan(sent))]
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
