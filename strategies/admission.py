"""Stage 1: check a reply against the model that was sent."""

import io
import math
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
from numpy.lib import format as npy

from fedwarden.strategies.updates import Arrays

LARGEST_SIZE = 2**63 - 1
_LARGEST_NORM = 1e18  # Its square still fits float32, in which distances are summed.
_LONGEST_HEADER = 1024
_REAL_KINDS = "fiub"


class Refused(Exception):
    """The reply cannot be used. This costs its sender the round, and nobody else anything."""


@dataclass
class Admitted:
    arrays: dict[str, np.ndarray]
    """In the keys, order and dtypes of the model that was sent."""
    size: int
    remarks: list[str] = field(default_factory=list)
    """What had to be mended."""


def decode(key: str, data: bytes) -> np.ndarray:
    """A read-only view of .npy bytes. Nothing is allocated on the word of their header."""
    header = io.BytesIO(data[: _LONGEST_HEADER + 16])
    try:
        read_header = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
        shape, fortran, dtype = read_header[npy.read_magic(header)](header, _LONGEST_HEADER)
    except Exception as error:  # NumPy's parser raises half a dozen types on junk.
        raise Refused(f"array {key!r:.60} is not valid .npy data") from error
    if dtype.kind not in _REAL_KINDS:
        raise Refused(f"array {key!r:.60} has dtype {dtype!s:.40}, which is not real")
    try:
        return np.frombuffer(data, dtype, offset=header.tell()).reshape(shape, order="F" if fortran else "C")
    except (ValueError, OverflowError, TypeError) as error:
        raise Refused(
            f"array {key!r:.60} does not hold the {shape!s:.60} values that it announces"
        ) from error


def admit(arrays: Arrays, size: object, sent: Arrays) -> Admitted:
    if missing := sent.keys() - arrays.keys():
        raise Refused(f"array {min(missing)!r:.60} is missing")
    if extra := arrays.keys() - sent.keys():
        raise Refused(f"array {min(extra)!r:.60} is not part of the model")
    admitted = Admitted(
        {key: _conform(key, np.asarray(arrays[key]), sent[key]) for key in sent}, whole_size(size)
    )
    if other := {
        str(np.asarray(arrays[key]).dtype) for key in sent if admitted.arrays[key] is not arrays[key]
    }:
        admitted.remarks.append(
            f"its {' and '.join(sorted(other))} arrays were converted to the model's form"
        )
    return admitted


def whole_size(size: object) -> int:
    if isinstance(size, bool) or not isinstance(size, Real):
        raise Refused("it reports no size" if size is None else "its size is not a single number")
    if not (0 < size <= LARGEST_SIZE and size == math.floor(size)):  # type: ignore[operator]
        raise Refused(f"its size {size!s:.30} is not a whole number from 1 to 2^63 − 1")
    return math.floor(size)


def check_finite(key: str, array: np.ndarray) -> None:
    if array.dtype.kind != "f":
        return
    flat = array.reshape(-1).astype(np.promote_types(array.dtype, np.float32), copy=False)
    with np.errstate(all="ignore"):
        if not np.dot(flat, flat) < _LARGEST_NORM**2:
            problem = "absurdly large values" if np.isfinite(flat).all() else "NaN or infinity"
            raise Refused(f"array {key!r:.60} holds {problem}")


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`array` as `dtype`, rounded to the nearest value that an integer type can hold."""
    if array.dtype == dtype:
        return array
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        array = np.rint(array.astype(np.float64)).clip(limits.min, np.nextafter(float(limits.max) + 1, 0))
    elif dtype.kind == "b":
        array = array >= 0.5
    with np.errstate(over="ignore"):
        return np.asarray(array).astype(dtype)


def _conform(key: str, array: np.ndarray, sent: np.ndarray) -> np.ndarray:
    if array.shape != sent.shape:
        raise Refused(f"array {key!r:.60} has shape {array.shape}, not {sent.shape}")
    if array.dtype.kind not in _REAL_KINDS:
        raise Refused(f"array {key!r:.60} has dtype {array.dtype!s:.40}, which is not real")
    if sent.dtype.kind == "f" and array.dtype.kind != "f" and array.ndim:
        raise Refused(f"array {key!r:.60} has dtype {array.dtype}, not {sent.dtype}")
    check_finite(key, array)
    if array.dtype != sent.dtype:
        array = cast(array, sent.dtype)
        check_finite(key, array)
    return array
