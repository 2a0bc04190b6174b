"""Who may be connected now, by the roster as it stands on disk, and a record of who was turned away."""

import time
from collections import defaultdict, deque
from pathlib import Path

from cryptography import x509

from fedwarden.credentials import certificates
from fedwarden.credentials.roster import ROSTER, Member, node_id_of, read_roster
from fedwarden.credentials.storage import load
from fedwarden.records import Event

MAX_JOINS_A_MINUTE = 30
MAX_UNREAD_EVENTS = 1000


class Identity:
    """What a certificate that passed the TLS handshake says of its holder."""

    def __init__(self, certificate_pem: bytes) -> None:
        certificate = x509.load_pem_x509_certificate(certificate_pem)
        self.name = certificates.common_name(certificate)
        self.node_id = node_id_of(self.name)
        self.key = certificates.fingerprint(certificate.public_key())
        self.expires = certificate.not_valid_after_utc.timestamp()


class Admission:
    """Not thread-safe: the grid calls it under its own lock."""

    def __init__(self, federation: Path) -> None:
        self._federation = federation
        self._roster_text = b""
        self.members: dict[str, Member] = {}
        self._joins: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=MAX_JOINS_A_MINUTE))
        self._events: dict[str, Event] = {}
        self.reread()

    def reread(self) -> None:
        text = load(self._federation / ROSTER, "a federation's roster", bytes)
        if text == self._roster_text:
            return
        before, self.members = self.members, read_roster(self._federation).members
        self._roster_text = text
        for name, member in self.members.items():
            if member.revoked and not (name in before and before[name].revoked):
                what = f"{name} was revoked by the coordinator at {member.revoked:%Y-%m-%d %H:%M:%S %Z}."
                self._events[what] = Event(kind="revoked", text=what, node_id=node_id_of(name))

    def refusal(self, identity: Identity) -> str | None:
        """Why `identity` may not take part, if it may not."""
        member = self.members.get(identity.name)
        if member is None or identity.key not in (member.key, *member.former_keys):
            reason = "its certificate is not on the roster"
        elif member.revoked:
            return "its certificate was revoked"  # on the record since `reread` saw it
        elif identity.key != member.key:
            reason = "its key was replaced by a newer one"
        elif identity.expires <= time.time():
            reason = "its certificate has expired"
        else:
            return None
        self.note(identity, f"was refused: {reason}")
        return reason

    def joins_too_often(self, identity: Identity) -> bool:
        joins, now = self._joins[identity.name], time.monotonic()
        if len(joins) == MAX_JOINS_A_MINUTE and now - joins[0] < 60:
            self.note(identity, f"was refused: over {MAX_JOINS_A_MINUTE} connections in a minute")
            return True
        joins.append(now)
        return False

    def note(self, identity: Identity, what: str) -> None:
        text = f"{identity.name} {what}."
        if len(self._events) < MAX_UNREAD_EVENTS:
            self._events[text] = Event(kind="note", text=text, node_id=identity.node_id)

    def drain_events(self) -> list[Event]:
        events, self._events = self._events, {}
        return list(events.values())
