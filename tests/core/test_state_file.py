import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwarden.errors import FedwardenError
from fedwarden.state_file import load_state, save_state

STATE = {
    "ids": [2**64 - 1],
    "nested": {"w": np.arange(600, dtype=np.float16), "n": np.array(3)},
    "none": None,
}


def assert_whole(state):
    np.testing.assert_equal(state, STATE)
    assert state["nested"]["w"].dtype == np.float16


def test_state_comes_back_whole(tmp_path):
    save_state(tmp_path / "state", STATE)
    assert_whole(load_state(tmp_path / "state"))


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_a_flipped_bit_is_reported_or_harmless(tmp_path_factory, place, bit):
    path = tmp_path_factory.mktemp("state") / "state"
    save_state(path, STATE)
    stored = bytearray(path.read_bytes())
    stored[int(place * len(stored))] ^= 1 << bit
    path.write_bytes(stored)
    try:
        assert_whole(load_state(path))
    except FedwardenError as error:
        assert "damaged" in str(error)


def test_a_later_format_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "state", "w") as archive:
        archive.writestr("state.json", '{"format": 2, "state": {}}')
    with pytest.raises(FedwardenError, match="format 2"):
        load_state(tmp_path / "state")


def test_a_failed_write_keeps_the_old_state(tmp_path):
    save_state(tmp_path / "state", STATE)
    with pytest.raises(ValueError, match="pickle"):
        save_state(tmp_path / "state", {"bad": np.array([object()])})
    assert_whole(load_state(tmp_path / "state"))
    assert [path.name for path in tmp_path.iterdir()] == ["state"]


def test_a_place_that_cannot_hold_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FedwardenError, match=r"cannot write .*state: Not a directory"):
        save_state(tmp_path / "file" / "state", STATE)
