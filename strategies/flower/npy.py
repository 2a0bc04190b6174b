"""Arrays in NumPy's .npy format, as Flower carries them, read without a copy."""

import io
import math
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.lib import format as npy

from fedwarden.strategies.admission import REAL_KINDS, Refused

_LONGEST_HEADER = 1024
_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
# Every reply repeats the model's few headers, and parsing one costs more than averaging a small array.
_remembered = lru_cache(maxsize=4096)


def decode(key: str, data: bytes) -> np.ndarray:
    """A read-only view of `data`. Nothing is allocated on the word of its header."""
    start = 10 if data[6:7] == b"\x01" else 12
    start += min(int.from_bytes(data[8:start], "little"), _LONGEST_HEADER)
    try:
        shape, dtype, order, length = _parse(data[:start])
        if len(data) != start + length:
            raise Refused(f"does not hold the {shape!s:.60} values that it announces")
        view = np.ndarray(shape, dtype, data, start, None, order)
    except Refused as problem:
        raise Refused(f"array {key!r:.60} {problem}") from None
    except Exception as error:  # NumPy's parser raises half a dozen types on junk.
        raise Refused(f"array {key!r:.60} is not valid .npy data") from error
    return view if start % 16 == 0 else view.copy()  # Compiled code expects aligned values.


def encode(array: np.ndarray) -> bytes:
    """What `np.save` writes. For a view from `decode` that is, as a rule, the very bytes behind it."""
    header, data = _header(array.dtype, array.shape), array.base
    whole = isinstance(data, bytes) and len(data) == len(header) + array.nbytes and array.flags.c_contiguous
    if whole and data.startswith(header):  # type: ignore[union-attr]
        return data  # type: ignore[return-value]
    return b"".join([header, np.ascontiguousarray(array).data])


@_remembered
def _parse(header: bytes) -> tuple[tuple[int, ...], np.dtype, Literal["C", "F"], int]:
    stream = io.BytesIO(header)
    shape, fortran, dtype = _READERS[npy.read_magic(stream)](stream)
    if dtype.kind not in REAL_KINDS:
        raise Refused(f"has dtype {dtype!s:.40}, which is not real")
    if any(length < 0 for length in shape):
        raise ValueError("negative shape")
    return shape, dtype, "F" if fortran else "C", math.prod(shape) * dtype.itemsize


@_remembered
def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    stream = io.BytesIO()
    npy.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return stream.getvalue()
