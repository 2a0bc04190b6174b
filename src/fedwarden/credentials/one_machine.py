"""A whole federation made on one machine, for demos and tests. Real hospitals make their own keys."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fedwarden.credentials.coordinator import create_federation, enrol, write_enrolment
from fedwarden.credentials.hospital import ENROLMENT, request_enrolment
from fedwarden.credentials.roster import ROSTER, read_roster


def throwaway(folder: Path, names: Iterable[str], hosts: Sequence[str] = ("127.0.0.1", "localhost")) -> Path:
    """Fill `folder/server`, which is returned, and `folder/<name>` for each hospital. Keeps what is there."""
    federation = folder / "server"
    if not (federation / ROSTER).exists():
        create_federation(federation, hosts)
    enrolled = read_roster(federation).members
    for name in names:
        if name not in enrolled:
            enrol(federation, request_enrolment(folder / name, name))
        write_enrolment(federation, name, folder / name / ENROLMENT)
    return federation
