"""WFDB files as people really save them, made fit for the wfdb package."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import wfdb

from fedwarden.errors import FedwardenError

Header: TypeAlias = wfdb.SingleSegmentHeader | wfdb.MultiSegmentHeader

_LONGEST_HEADER = 2**22


class UnusableRecord(FedwardenError):
    """The message gives the reason, without the record's name."""


@contextmanager
def reading(failure: str) -> Iterator[None]:
    try:
        yield
    except UnusableRecord:
        raise
    except Exception as error:  # the readers meet a damaged file with any of a dozen built-in types
        raise UnusableRecord(f"{failure}: {error}") from error


def beside(path: Path, name: str) -> Path:
    """The file `name` in the folder of `path`. A copy from Windows or a CD may have it in capitals."""
    stem, dot, suffix = name.rpartition(".")
    spellings = (name, stem + dot + suffix.upper(), stem + dot + suffix.lower(), name.upper(), name.lower())
    return next((path.parent / one for one in spellings if (path.parent / one).is_file()), path.parent / name)


def header_lines(path: Path) -> tuple[list[str], list[str]]:
    """A header's record and signal lines, and its comments."""
    return _sorted_out(_content(path))


def files_named_in(path: Path, lines: list[str]) -> list[Path]:
    """The signal files, or the segments' headers, that the `lines` of the header at `path` name."""
    segmented = bool(lines) and "/" in lines[0].split()[0]
    names = dict.fromkeys(line.split()[0] + ".hea" * segmented for line in lines[1:])
    return [beside(path, name) for name in names if not name.startswith("~")]


def read_header(path: Path) -> Header:
    with readable(path) as mended:
        return wfdb.read_header(mended)


@contextmanager
def readable(path: Path) -> Iterator[Path]:
    """The header itself, or a mended copy beside links to its files.

    wfdb refuses a byte order mark, a suffix in capitals and a record named with its file's suffix.
    It takes a length of 0 for an empty record, where the format means "not stated".
    """
    content = _content(path)
    lines, _ = _sorted_out(content)
    fields = lines[0].split() if lines else []
    mended = [re.sub(r"\.(mat|dat|hea)$", "", field, flags=re.I) for field in fields[:1]] + fields[1:]
    if fields[3:4] == ["0"]:
        mended = mended[:3]
    files = files_named_in(path, lines)
    renamed = not {file.name.removesuffix(".hea") for file in files} <= {line.split()[0] for line in lines}
    if mended == fields and path.suffix == ".hea" and content.isascii() and not renamed:
        yield path
        return
    with TemporaryDirectory(prefix="fedwarden-header-") as scratch:
        copy = Path(scratch, "mended.header.hea")
        copy.write_text("\n".join([" ".join(mended), *lines[1:], ""]), "utf-8")
        for name in {line.split()[0] for line in lines[1:]}:
            if Path(name).name == name and (file := beside(path, name)).is_file():
                Path(scratch, name).symlink_to(file.absolute())
        yield copy


def _content(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(_LONGEST_HEADER + 1)
    if len(content) > _LONGEST_HEADER or b"\0" in content[:2] + content[3:4]:
        raise UnusableRecord("its header is not UTF-8 text of at most 4 MiB")
    return content


def _sorted_out(content: bytes) -> tuple[list[str], list[str]]:
    lines = [line for line in map(str.strip, content.decode("utf-8-sig", "replace").splitlines()) if line]
    return [line for line in lines if line[0] != "#"], [line[1:].strip() for line in lines if line[0] == "#"]
