"""Downloads that resume, and that keep only what matches its checksum."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import httpx

from fedwarden.errors import FedwardenError

Progress = Callable[[int], None]
"""Told how many bytes of the file are on disk."""

_TIMEOUT_SECONDS = 30
_ATTEMPTS = 4


@dataclass(frozen=True)
class RemoteFile:
    name: str
    sha256: str
    size: int
    """The most bytes that it may have."""


def connect(base_url: str) -> httpx.Client:
    try:
        # A range counts bytes as sent, so they must not be compressed on the way.
        headers = {"Accept-Encoding": "identity"}
        return httpx.Client(
            base_url=base_url, headers=headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True
        )
    except httpx.InvalidURL as error:
        raise FedwardenError(f"{base_url!r} is not a URL: {error}") from error


def fetch(client: httpx.Client, file: RemoteFile, folder: Path, progress: Progress) -> Path:
    """Bring `file` into `folder`, going on from an earlier attempt. A finished file is never replaced."""
    path, partial = folder / file.name, folder / f"{file.name}.part"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            _complete(client, file, partial, progress)
            partial.replace(path)
        elif not _matches(path, file):
            raise FedwardenError(f"{path} exists and does not match its checksum: move it away and try again")
    except OSError as error:
        raise FedwardenError(f"cannot write {path}: {error.strerror}") from error
    return path


def _complete(client: httpx.Client, file: RemoteFile, partial: Path, progress: Progress) -> None:
    for _ in range(_ATTEMPTS):
        have = partial.stat().st_size if partial.exists() else 0
        try:
            _append(client, file, partial, have, progress)
        except httpx.HTTPError as error:
            problem = f"{error}; run the command again to resume"
            continue
        if _matches(partial, file):
            return
        partial.unlink()
        problem = "it does not match its checksum"
        if not have:
            break
    raise FedwardenError(f"cannot download {client.base_url}{file.name}: {problem}")


def _append(client: httpx.Client, file: RemoteFile, partial: Path, have: int, progress: Progress) -> None:
    with client.stream("GET", file.name, headers={"Range": f"bytes={have}-"} if have else {}) as response:
        if have and response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is missing
            return
        if response.is_client_error:
            raise FedwardenError(f"cannot download {response.url}: the server answers {response.status_code}")
        response.raise_for_status()
        with partial.open("ab" if response.status_code == httpx.codes.PARTIAL_CONTENT else "wb") as out:
            for chunk in response.iter_raw():
                out.write(chunk)
                if out.tell() > file.size:
                    return
                progress(out.tell())


def _matches(path: Path, file: RemoteFile) -> bool:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256
