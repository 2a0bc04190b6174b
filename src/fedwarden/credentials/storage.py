"""The small files that credentials live in."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

from cryptography.exceptions import UnsupportedAlgorithm

from fedwarden.errors import FedwardenError
from fedwarden.files import replacing
from fedwarden.strict import StrictModel

FORMAT = 1
MAX_FILE_BYTES = 4 * 2**20
SECRET = 0o600

T = TypeVar("T")


def load(path: Path, what: str, parse: Callable[[bytes], T]) -> T:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FedwardenError(f"cannot read {what} at {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise FedwardenError(f"{path} is not {what}: it is larger than {MAX_FILE_BYTES // 2**20} MiB")
    try:
        return parse(content)
    except (ValueError, TypeError, RecursionError, UnsupportedAlgorithm):
        raise FedwardenError(f"{path} is not {what}, or it is damaged") from None


def save(path: Path, content: bytes, mode: int = 0o644) -> None:
    with replacing(path, mode) as file:
        file.write(content)


class Document(StrictModel):
    """A JSON file that says which version of its format it follows."""

    format: int = FORMAT

    @classmethod
    def read(cls, path: Path, what: str) -> Self:
        values = load(path, what, lambda content: dict(json.loads(content)))
        if values.get("format", FORMAT) != FORMAT:
            raise FedwardenError(
                f"{path} has format {values['format']!r:.20}, and this fedwarden reads format {FORMAT}"
            )
        return cls.checked(values, f"{path} is not {what}")

    def write(self, path: Path) -> None:
        save(path, self.model_dump_json(indent=2).encode() + b"\n")
