"""Writes that either happen whole or not at all, and that other local users cannot read."""

import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from fedwarden.errors import FedwardenError

_PAUSES = (0.02, 0.1, 0.3)


class FileInUse(FedwardenError):
    """Windows refuses to replace a file that another program has open."""


@contextmanager
def replacing(path: Path, mode: int = 0o644) -> Iterator[BinaryIO]:
    """Give a file that takes the place of `path` once it is safely on disk."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with open(draft, "w+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _put_in_place(draft, path)
    except OSError as error:
        raise FedwardenError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):  # where the draft could not be made, removing it fails too
            draft.unlink()


def write_private(path: Path, content: bytes) -> None:
    with replacing(path, private_mode(path.parent)) as file:
        file.write(content)


def private_mode(folder: Path) -> int:
    """For a file in `folder`. One that is closed to others guards its files, which a group may share."""
    with suppress(OSError):
        if not folder.stat().st_mode & stat.S_IXOTH:
            return 0o644
    return 0o600


def make_private_folder(folder: Path) -> None:
    """A folder that already holds files keeps its mode: it may be somebody's home, or /tmp."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise FedwardenError(f"cannot make the folder {folder}: {error.strerror}") from None
    with suppress(OSError):
        mode = folder.stat().st_mode
        if mode & stat.S_IXOTH and not mode & stat.S_ISVTX and not any(folder.iterdir()):
            folder.chmod(0o700)


def set_aside(folder: Path, names: list[str]) -> Path:
    """Copy the named files of `folder` into a new, numbered folder under `folder/superseded`."""
    places = (folder / "superseded" / str(number) for number in count(1))
    place = next(place for place in places if not place.exists())
    for path in (folder / name for name in names):
        copy = place / path.relative_to(folder)
        make_private_folder(copy.parent)
        with replacing(copy, private_mode(folder)) as file, path.open("rb") as original:
            shutil.copyfileobj(original, file)
    return place


def _put_in_place(draft: Path, path: Path) -> None:
    for pause in _PAUSES:  # A reader or a virus scanner lets go in a moment.
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    raise FileInUse(f"cannot replace {path}: it is read-only, or open in another program")
