"""Nested state on disk, without pickle: a zip of one JSON manifest and its .npy arrays."""

import hashlib
import json
import os
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.files import replacing

State = dict[str, Any]
"""Text keys; values are JSON's, NumPy arrays, or lists and dicts of them."""

STATE_FORMAT = 1
_ARRAY = "$array"
_HASH_BYTES = 64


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

    manifest = json.dumps({"format": STATE_FORMAT, "hashed": True, "state": state}, default=set_aside)
    with replacing(path, mode=0o600) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = bytes(_HASH_BYTES)
            archive.writestr("state.json", manifest)
            for index, array in enumerate(arrays):
                with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        file.write(_hash_before_comment(file))


def load_state(path: Path) -> State:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:

            def bring_back(value: State) -> Any:
                if _ARRAY not in value:
                    return value
                with archive.open(f"{value[_ARRAY]}.npy") as member:
                    return np.load(member, allow_pickle=False)

            manifest = archive.read("state.json")
            if json.loads(manifest).get("hashed"):
                whole = _hash_before_comment(file) == file.read()
            else:  # Release 0.3 wrote no hash. Zip checks a member only when it is read to its end.
                whole = archive.testzip() is None
            if not whole:
                raise ValueError("it does not match its checksum")
            stored = json.loads(manifest, object_hook=bring_back)
            version, state = stored["format"], stored["state"]
    except Exception as error:  # zipfile and its codecs have no one type for a damaged file
        raise FedwardenError(f"{path} is damaged or unreadable: {error}") from error
    if version != STATE_FORMAT:
        raise FedwardenError(f"{path} has format {version}; this release reads format {STATE_FORMAT}")
    return state


def _hash_before_comment(file: BinaryIO) -> bytes:
    """The zip's comment, which ends the file, is the SHA-256 of all before it. Leaves `file` there."""
    left, digest = file.seek(-_HASH_BYTES, os.SEEK_END), hashlib.sha256()
    file.seek(0)
    while chunk := file.read(min(left, 2**20)):
        digest.update(chunk)
        left -= len(chunk)
    return digest.hexdigest().encode()
