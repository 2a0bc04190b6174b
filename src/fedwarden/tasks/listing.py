"""The files under a data folder."""

import os
from pathlib import Path

from fedwarden.errors import FedwardenError

Listing = tuple[tuple[str, int, int], ...]
"""Each file's path, size and time of change: whatever is cached under it is current."""


def list_files(folder: Path) -> Listing:
    """Every file at any depth, in a fixed order. A linked folder is entered once."""
    if not folder.is_dir():
        raise FedwardenError(f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist")
    files, entered, waiting = [], set(), [folder.absolute()]
    try:
        while waiting:
            place = waiting.pop()
            if place.resolve() in entered:
                continue
            entered.add(place.resolve())
            for entry in sorted(os.scandir(place), key=lambda entry: entry.name):
                if entry.is_dir():
                    waiting.append(Path(entry.path))
                else:
                    status = entry.stat(follow_symlinks=entry.is_file())
                    files.append((entry.path, status.st_size, status.st_mtime_ns))
    except OSError as error:
        raise FedwardenError(f"cannot read {error.filename}: {error.strerror}") from error
    return tuple(sorted(files))
