import zipfile

import numpy as np
import pytest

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


@pytest.mark.parametrize("hashed", [True, False], ids=["now", "release 0.3"])
def test_no_flipped_bit_loads_as_other_data(tmp_path, hashed):
    path, state = tmp_path / "state", {"w": np.arange(5000, dtype=np.float16)}
    if hashed:
        save_state(path, state)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("state.json", '{"format": 1, "state": {"w": {"$array": 0}}}')
            with archive.open("0.npy", "w", force_zip64=True) as member:
                np.save(member, state["w"])
    stored, loaded = path.read_bytes(), 0
    for place in (*range(330), *range(len(stored) - 230, len(stored))):
        for bit in (1, 8):
            path.write_bytes(stored[:place] + bytes([stored[place] ^ bit]) + stored[place + 1 :])
            try:
                np.testing.assert_equal(load_state(path), state)
                loaded += 1
            except FedwardenError as error:
                assert "damaged" in str(error)
    assert bool(loaded) != hashed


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
