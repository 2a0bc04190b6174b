import contextlib
import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedwarden.strategies.admission import Refused
from fedwarden.strategies.flower.npy import decode, encode

ARRAYS = arrays.arrays(
    arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.boolean_dtypes(),
    arrays.array_shapes(min_dims=0, min_side=0),
)


def saved(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@given(ARRAYS)
def test_it_reads_and_writes_what_numpy_does(array):
    data = saved(array)
    assert encode(array) == data
    assert encode(decode("a", data)) is data
    np.testing.assert_array_equal(decode("a", saved(array.T)), array.T, strict=True)
    np.testing.assert_array_equal(np.load(io.BytesIO(encode(decode("a", data).T))), array.T, strict=True)


@given(ARRAYS, st.integers(0, 127), st.binary(max_size=3), st.integers(0, 3))
def test_damaged_bytes_are_refused_or_passed_on_in_a_form_that_numpy_reads(array, place, junk, cut):
    data = saved(array)
    with contextlib.suppress(Refused):
        view = decode("a", data[:place] + junk + data[place + cut :])
        np.testing.assert_array_equal(np.load(io.BytesIO(encode(view))), view, strict=True)
