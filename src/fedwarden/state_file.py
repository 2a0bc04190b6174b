"""Nested state on disk, without pickle: a zip of one JSON manifest and its .npy arrays."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.files import replacing

State = dict[str, Any]
"""Text keys; values are JSON's, NumPy arrays, or lists and dicts of them."""

STATE_FORMAT = 1
_ARRAY = "$array"


def save_state(path: Path, state: State) -> None:
    """Write `state` in one atomic step."""
    arrays: list[np.ndarray] = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"state cannot hold a {type(value).__name__}")
        arrays.append(value)
        return {_ARRAY: len(arrays) - 1}

    manifest = json.dumps({"format": STATE_FORMAT, "state": state}, default=set_aside)
    with replacing(path, mode=0o600) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("state.json", manifest)
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load_state(path: Path) -> State:
    try:
        with zipfile.ZipFile(path) as archive:

            def bring_back(value: State) -> Any:
                if _ARRAY not in value:
                    return value
                with archive.open(f"{value[_ARRAY]}.npy") as member:
                    return np.load(member, allow_pickle=False)

            stored = json.loads(archive.read("state.json"), object_hook=bring_back)
            version, state = stored["format"], stored["state"]
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, EOFError, NotImplementedError) as error:
        raise FedwardenError(f"{path} is damaged or unreadable: {error}") from error
    if version != STATE_FORMAT:
        raise FedwardenError(f"{path} has format {version}; this release reads format {STATE_FORMAT}")
    return state
