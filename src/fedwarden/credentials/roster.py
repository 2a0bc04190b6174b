"""The list of enrolled hospitals. A certificate counts only while its key stands here."""

import hashlib
import re
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime

from fedwarden.credentials.storage import Document
from fedwarden.errors import FedwardenError
from fedwarden.strict import StrictModel

ROSTER = "roster.json"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class Member(StrictModel):
    key: str
    """The fingerprint of the one key that speaks for this hospital."""
    certificate: str
    expires: AwareDatetime
    revoked: AwareDatetime | None = None
    former_keys: list[str]

    @property
    def status(self) -> str:
        if self.revoked:
            return "revoked"
        return "expired" if self.expires <= datetime.now(UTC) else "enrolled"


class Roster(Document):
    members: dict[str, Member]

    def member(self, name: str) -> Member:
        if name not in self.members:
            raise FedwardenError(f"no hospital named {name!r} is enrolled: see `fedwarden federation list`")
        return self.members[name]


def read_roster(federation: Path) -> Roster:
    return Roster.read(federation / ROSTER, "a federation's roster")


def node_id_of(name: str) -> int:
    """The Flower node id of an enrolled name. It outlives reconnects, renewals and new keys."""
    digest = hashlib.sha256(name.encode()).digest()
    return 2**48 + int.from_bytes(digest[:6])  # clear of Flower's reserved ids, and exact in any JSON reader


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise FedwardenError(
            f"{name!r} cannot name a hospital: use up to 64 of A-Z, a-z, 0-9, '.', '_' and '-', "
            "starting with a letter or digit"
        )
