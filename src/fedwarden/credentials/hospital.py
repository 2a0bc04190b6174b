"""A hospital's side of enrolment. Its key is made here and stays here."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from fedwarden.credentials import certificates
from fedwarden.credentials.mailed import blocks
from fedwarden.credentials.roster import check_name
from fedwarden.credentials.storage import SECRET, Document, load, save
from fedwarden.errors import FedwardenError
from fedwarden.files import make_private_folder

KEY = "hospital.key"
ENROLMENT = "enrolment.json"


class Enrolment(Document):
    """The coordinator's answer to a request. It holds no secret."""

    certificate: str
    authority: str


@dataclass(frozen=True)
class Credentials:
    """What one side of a mutual-TLS connection holds."""

    key: certificates.Key
    certificate: x509.Certificate
    authority: x509.Certificate

    @property
    def name(self) -> str:
        return certificates.common_name(self.certificate)

    def check(self, source: Path) -> None:
        if self.certificate.public_key() != self.key.public_key():
            raise FedwardenError(f"{source} was issued for another key than the one in this folder")
        try:
            self.certificate.verify_directly_issued_by(self.authority)
        except (ValueError, TypeError, InvalidSignature):
            raise FedwardenError(f"{source} was not signed by this federation's authority") from None

    def check_date(self, remedy: str) -> None:
        if certificates.has_expired(self.certificate):
            ended = self.certificate.not_valid_after_utc
            raise FedwardenError(f"the certificate of {self.name} expired on {ended:%Y-%m-%d}: {remedy}")


def request_enrolment(folder: Path, name: str) -> Path:
    """Write the request to send to the coordinator. A key that is already in `folder` is kept."""
    check_name(name)
    make_private_folder(folder)
    if not (folder / KEY).exists():
        save(folder / KEY, certificates.key_pem(certificates.new_key()), SECRET)
    request = folder / f"{name}.request"
    save(request, certificates.pem(certificates.signing_request(name, load_key(folder))))
    return request


def accept_enrolment(folder: Path, answer: Path, *, fingerprint: str | None = None) -> Credentials:
    """Install the coordinator's answer. `fingerprint` is the federation's, learnt by another route."""
    enrolment, credentials = _read(folder, answer)
    credentials.check_date("ask the coordinator for a newer enrolment")
    certificates.check_fingerprint(
        credentials.authority.public_key(), fingerprint, f"the federation in {answer}"
    )
    installed = folder / ENROLMENT
    if installed.exists() and _read(folder, installed)[1].authority != credentials.authority:
        raise FedwardenError(
            f"{answer} comes from another federation than the one that {folder} is enrolled in: "
            "use a new folder for each federation"
        )
    enrolment.write(installed)
    return credentials


def load_credentials(folder: Path) -> Credentials:
    credentials = enrolled_credentials(folder)
    credentials.check_date("ask the coordinator to renew it")
    return credentials


def enrolled_credentials(folder: Path) -> Credentials:
    """Also when they have expired."""
    if not (folder / ENROLMENT).exists():
        step = "accept" if (folder / KEY).exists() else "request"
        raise FedwardenError(f"{folder} holds no enrolment yet: see `fedwarden enrol {step} --help`")
    return _read(folder, folder / ENROLMENT)[1]


def load_key(folder: Path) -> certificates.Key:
    return load(folder / KEY, "a hospital's key", certificates.parse_key)


def _from_mail(text: bytes) -> Enrolment | None:
    """None for a file that is still the JSON that was sent, or that holds no enrolment."""
    with suppress(ValueError):
        json.loads(text)
        return None
    found = [certificates.pem(x509.load_der_x509_certificate(der)) for der in blocks(text, "CERTIFICATE")]
    return Enrolment(certificate=found[0].decode(), authority=found[1].decode()) if len(found) == 2 else None


def _read(folder: Path, path: Path) -> tuple[Enrolment, Credentials]:
    enrolment = load(path, "an enrolment", _from_mail) or Enrolment.read(path, "an enrolment")
    try:
        certificate = x509.load_pem_x509_certificate(enrolment.certificate.encode())
        authority = x509.load_pem_x509_certificate(enrolment.authority.encode())
    except ValueError:
        raise FedwardenError(f"a certificate in {path} is damaged") from None
    credentials = Credentials(load_key(folder), certificate, authority)
    credentials.check(path)
    check_name(credentials.name)
    return enrolment, credentials
