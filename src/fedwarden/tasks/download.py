"""Downloads that resume, and that keep only what matches its checksum."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path

import httpx
import tenacity
from socksio import SOCKSError

from fedwarden.errors import FedwardenError

Progress = Callable[[int], None]
"""Told how many bytes of the file are on disk."""

_TIMEOUT_SECONDS = 30
_ATTEMPTS = 5
_BACKOFF = tenacity.wait_exponential(max=30) + tenacity.wait_random(0, 1)
_LONGEST_PAUSE_SECONDS = 300


class _BadStart(FedwardenError):
    """What an earlier attempt had left may be the cause."""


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
    except ValueError as error:
        raise FedwardenError("a proxy variable must begin with http://, https:// or socks5://") from error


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
    attempts = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((httpx.HTTPError, _BadStart)),
        stop=lambda state: state.attempt_number >= _ATTEMPTS or state.upcoming_sleep > _LONGEST_PAUSE_SECONDS,
        wait=_pause,
        reraise=True,
    )
    failed = f"cannot download {client.base_url}{file.name}"
    try:
        for attempt in attempts:
            with attempt:
                have = partial.stat().st_size if partial.exists() else 0
                _append(client, file, partial, have, progress)
                if not _matches(partial, file):
                    partial.unlink()
                    raise (_BadStart if have else FedwardenError)(f"{failed}: it does not match its checksum")
    except httpx.HTTPStatusError as error:
        asked = _retry_after(error.response)
        when = f"in {asked:.0f} s" if asked else "later"
        status = error.response.status_code
        raise FedwardenError(f"{failed}: the server answers {status}; run the command again {when}") from None
    except (httpx.HTTPError, SOCKSError) as error:
        raise FedwardenError(f"{failed}: {error}; run the command again to resume") from None


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    asked = _retry_after(error.response) if isinstance(error, httpx.HTTPStatusError) else 0
    return max(asked, _BACKOFF(state))


def _retry_after(response: httpx.Response) -> float:
    """In seconds, which the header gives as a number or as a date."""
    asked = response.headers.get("Retry-After", "")
    with suppress(ValueError):
        return (
            float(asked)
            if asked.isdigit()
            else max(0, parsedate_to_datetime(asked).timestamp() - time.time())
        )
    return 0


def _append(client: httpx.Client, file: RemoteFile, partial: Path, have: int, progress: Progress) -> None:
    with client.stream("GET", file.name, headers={"Range": f"bytes={have}-"} if have else {}) as response:
        if have and response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is missing
            return
        if response.is_client_error and response.status_code not in (408, 429):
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
