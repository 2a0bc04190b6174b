"""checkpoint.zip, and whose run it holds."""

import hmac
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from cryptography import x509

from fedwarden.credentials import certificates
from fedwarden.credentials.coordinator import load_server_credentials
from fedwarden.credentials.hospital import Credentials
from fedwarden.errors import FedwardenError
from fedwarden.state_file import State, load_state, save_state

CHECKPOINT = "checkpoint.zip"


@dataclass
class Checkpoint:
    """Everything that the next round depends on."""

    terms: dict[str, Any]
    """The settings that shape the result, which a resumed run must share."""
    secret: int
    model: dict[str, np.ndarray]
    round: int = 0
    defence: State | None = None
    evaluation: State | None = None
    orders_followed: int = 0
    """Only release 0.3 counted them."""
    attended: int = 0
    """How many hospitals were there in the last round. A resumed run gives as many time to return."""
    run: str = ""
    """The run's id. Release 0.3 wrote none of the fields from here on."""
    head: str = ""
    unsigned_rounds: int = 0
    federation: str | None = None
    """Its fingerprint. A run without one is signed by `own_key`."""
    federation_folder: str | None = None
    own_key: list[str] = field(default_factory=list)
    orders: list[State] = field(default_factory=list)
    carried: list[State] = field(default_factory=list)
    """Exclusions from the run that this one started from, until round 1 follows them."""
    origin: str | None = None
    summary: str | None = None
    """Once the run has finished. Later decisions change it, and a later release does not."""

    @classmethod
    def load(cls, run: Path) -> Self:
        advice = "Nothing was changed: put back a copy of it, or start a new run from this one with --from"
        try:
            return cls(**load_state(run / CHECKPOINT))
        except FedwardenError as error:
            raise FedwardenError(f"{error}. {advice}") from None
        except TypeError:
            raise FedwardenError(f"{run / CHECKPOINT} is not a server's checkpoint. {advice}") from None

    def save(self, run: Path) -> None:
        save_state(run / CHECKPOINT, vars(self))

    def belongs_to(self, federation: Path | None) -> bool:
        if self.run:
            return self.federation == (federation and fingerprint_of(federation))
        return federation is None or self.secret == private_secret(federation, self.terms["seed"])

    def take_identity(self, federation: Path | None) -> None:
        self.run = self.head = secrets.token_hex(8)
        if federation:
            self.federation = fingerprint_of(federation)
        else:
            authority, key = certificates.Authority.create(), certificates.new_key()
            certificate = authority.certify_server(
                key.public_key(), ["localhost"], certificates.AUTHORITY_DAYS
            )
            parts = certificates.key_pem(key), *map(certificates.pem, (certificate, authority.certificate))
            self.own_key = [part.decode() for part in parts]

    def credentials(self) -> Credentials:
        """What the run is signed with."""
        if self.federation_folder:
            return load_server_credentials(Path(self.federation_folder))
        key, *chain = (part.encode() for part in self.own_key)
        return Credentials(certificates.parse_key(key), *map(x509.load_pem_x509_certificate, chain))


def fingerprint_of(federation: Path) -> str:
    return certificates.fingerprint(load_server_credentials(federation).authority.public_key())


def private_secret(federation: Path, seed: int) -> int:
    """The same for every run with this seed, yet not to be worked out without the server's key."""
    key = certificates.key_pem(load_server_credentials(federation).key)
    return int.from_bytes(hmac.digest(key, f"fedwarden secret {seed}".encode(), "sha256")[:8]) >> 1
