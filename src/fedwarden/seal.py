"""A run's signed record, and the check of a folder against it.

Each line of rounds.jsonl is signed together with a hash of all the lines before it. seal.json signs the
hash of them all, and that of each other file.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from fedwarden.credentials.hospital import Credentials
from fedwarden.credentials.signing import Signer, open_signed, sign
from fedwarden.errors import FedwardenError
from fedwarden.records import RoundRecord
from fedwarden.run_folder import LEDGER, MODEL, REWARDS, SEAL, SUMMARY, RunFolder, explained

SEALED_FILES = (MODEL, SUMMARY, REWARDS, LEDGER)
_SIGNATURE = re.compile(rb',"signature":"([0-9a-f]{1,300})"}\n')
_ROUND = re.compile(rb'"round": ?(\d{1,12})')
_ATTEMPTS = 5


class Seal(BaseModel):
    run: str
    """A random id, with which the chain begins."""
    rounds: int
    head: str
    """The hash of the chain after those rounds."""
    finished: bool
    decisions: int
    unsigned_rounds: int
    """The first rounds, which an earlier release wrote. They are signed as they stood at the resume."""
    own_key: bool
    """The run has no lasting federation, and made a key for itself."""
    scene: str
    files: dict[str, list[str | None]]
    """Each file's SHA-256. While files are being replaced, the former one follows; None is no file."""


@dataclass
class Inspection:
    """What can be believed of a folder."""

    seal: Seal | None = None
    signer: Signer | None = None
    problems: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    """The sealed files that differ from the seal."""
    sound_bytes: int | None = None
    """How much of rounds.jsonl the server signed. None for an unsigned run, which is taken as it is."""

    @property
    def summary_is_sound(self) -> bool:
        return SUMMARY not in self.changed


def link(head: str, line: bytes) -> str:
    return hashlib.sha256(head.encode() + line).hexdigest()


def signed_line(own: Credentials, head: str, record: RoundRecord) -> bytes:
    body = record.model_dump_json().encode()
    return body[:-1] + f',"signature":"{sign(own, "round", head.encode() + body)}"}}\n'.encode()


def file_hash(path: Path) -> str | None:
    with explained("read", path):
        try:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except FileNotFoundError:
            return None


def inspect_files(run: Path) -> Inspection:
    """The seal, and the files that differ from it. A running server may replace them meanwhile."""
    for _ in range(_ATTEMPTS):
        if (stored := _read(run / SEAL)) is None:
            return Inspection()
        try:
            seal, signer = open_signed(stored, Seal, SEAL)
        except FedwardenError as error:
            return Inspection(problems=[str(error)], changed=list(SEALED_FILES), sound_bytes=0)
        changed = [name for name in SEALED_FILES if file_hash(run / name) not in seal.files.get(name, [None])]
        if not changed or _read(run / SEAL) == stored:
            break
    problems = [
        f"{name} is {'not the file that the server signed' if (run / name).exists() else 'missing'}"
        for name in changed
    ]
    return Inspection(seal, signer, problems, changed)


def inspect_run(run: RunFolder) -> Inspection:
    found = inspect_files(run.path)
    if found.seal and found.signer:
        found.sound_bytes, problem = check_lines(run, found.seal, found.signer)
        found.problems[:0] = [problem] if problem else []
    elif not found.problems and any(map(_split, run.lines())):
        return Inspection(problems=[f"{SEAL} is missing"], changed=list(SEALED_FILES), sound_bytes=0)
    return found


def check_lines(run: RunFolder, seal: Seal, signer: Signer) -> tuple[int, str | None]:
    """How many bytes of the rounds the server signed, and what is wrong with the rest."""
    lines = run.lines()
    head, length = chain(seal.run, (line for _, line in zip(range(seal.rounds), lines, strict=False)))
    count = seal.rounds
    if head != seal.head:  # Only now is it worth checking each line's signature, to find the place.
        lines, head, length, count = run.lines(), seal.run, 0, 0
        if seal.unsigned_rounds:
            return 0, "rounds.jsonl is not the record that the server signed"
    for line in lines:
        parts = _split(line)
        if not (parts and signer.signed("round", head.encode() + parts[0], parts[1])):
            return length, _fault(count + 1, line)
        head, length, count = link(head, line), length + len(line), count + 1
        if count == seal.rounds and head != seal.head:
            return 0, "rounds.jsonl is from another attempt at this run than the one that was sealed"
    if count < seal.rounds:
        return length, f"rounds.jsonl has lost the rounds from {count + 1} to {seal.rounds}"
    if seal.finished and run.rounds_file.stat().st_size > length:
        return length, "rounds.jsonl has text after its last round"
    return length, None


def chain(head: str, lines: Iterable[bytes]) -> tuple[str, int]:
    """The hash after `lines`, and their length."""
    length = 0
    for line in lines:
        head, length = link(head, line), length + len(line)
    return head, length


def _split(line: bytes) -> tuple[bytes, str] | None:
    """A line's record and its signature."""
    start = line.rfind(b',"signature":', -400)
    found = _SIGNATURE.fullmatch(line, start) if start > 0 else None
    return (line[:start] + b"}", found[1].decode()) if found else None


def _fault(number: int, line: bytes) -> str:
    found = _ROUND.search(line)
    if found and int(found[1]) != number:
        return f"rounds.jsonl, line {number}, holds round {int(found[1])}: a line was lost, added or moved"
    return f"rounds.jsonl, line {number}, is not what the server signed"


def _read(path: Path) -> bytes | None:
    with explained("read", path):
        return path.read_bytes() if path.exists() else None
