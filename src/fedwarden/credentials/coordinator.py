"""The coordinator's side: create a federation, then enrol, renew and revoke its hospitals."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock

from fedwarden.credentials import certificates
from fedwarden.credentials.certificates import Authority, PublicKey, pem
from fedwarden.credentials.hospital import Credentials, Enrolment
from fedwarden.credentials.mailed import blocks
from fedwarden.credentials.roster import ROSTER, Member, Roster, check_name, node_id_of, read_roster
from fedwarden.credentials.storage import SECRET, load, save
from fedwarden.errors import FedwardenError
from fedwarden.files import make_private_folder

AUTHORITY_KEY = "authority.key"
AUTHORITY_CERTIFICATE = "authority.crt"
SERVER_KEY = "server.key"
SERVER_CERTIFICATE = "server.crt"

HOSPITAL_DAYS = 365
SERVER_DAYS = 825


def create_federation(folder: Path, hosts: Sequence[str]) -> None:
    """Make an authority, a server certificate for the `hosts` that hospitals dial, and an empty roster."""
    authority, server_key = Authority.create(), certificates.new_key()
    server_certificate = authority.certify_server(server_key.public_key(), hosts, SERVER_DAYS)
    make_private_folder(folder)
    with _lock(folder):
        for name in (ROSTER, AUTHORITY_KEY, AUTHORITY_CERTIFICATE, SERVER_KEY, SERVER_CERTIFICATE):
            if (folder / name).exists():
                raise FedwardenError(f"{folder} already holds {name}: a new federation needs its own folder")
        save(folder / AUTHORITY_KEY, certificates.key_pem(authority.key), SECRET)
        save(folder / AUTHORITY_CERTIFICATE, pem(authority.certificate))
        save(folder / SERVER_KEY, certificates.key_pem(server_key), SECRET)
        save(folder / SERVER_CERTIFICATE, pem(server_certificate))
        Roster(members={}).write(folder / ROSTER)


def enrol(folder: Path, request: Path, *, days: float = HOSPITAL_DAYS, fingerprint: str | None = None) -> str:
    """Sign a hospital's request and give its name. `fingerprint` is its key's, learnt by another route."""
    name, key = _read_request(request, fingerprint)
    with _editing(folder) as roster:
        for other in roster.members:
            if other.casefold() == name.casefold() or node_id_of(other) == node_id_of(name):
                raise FedwardenError(f"{other} is already enrolled: see `fedwarden federation renew --help`")
        _check_unused(roster, key)
        roster.members[name] = _certified(folder, name, key, days, former_keys=[])
    return name


def renew(
    folder: Path,
    name: str,
    *,
    request: Path | None = None,
    days: float = HOSPITAL_DAYS,
    fingerprint: str | None = None,
) -> None:
    """Certify a hospital afresh, under its old identity. A `request` with a new key retires the old key."""
    with _editing(folder) as roster:
        member = roster.member(name)
        if request is None:
            key = x509.load_pem_x509_certificate(member.certificate.encode()).public_key()
            certificates.check_fingerprint(key, fingerprint, name)
        else:
            requested_name, key = _read_request(request, fingerprint)
            if requested_name != name:
                raise FedwardenError(f"{request} is a request for {requested_name}, not for {name}")
        former_keys = member.former_keys
        if certificates.fingerprint(key) != member.key:
            _check_unused(roster, key)
            former_keys = [*former_keys, member.key]
        elif member.revoked:
            raise FedwardenError(f"{name} is revoked: it can return only with a request made from a new key")
        roster.members[name] = _certified(folder, name, key, days, former_keys)


def revoke(folder: Path, name: str) -> None:
    """Shut a hospital out. A running server notices by itself."""
    with _editing(folder) as roster:
        member = roster.member(name)
        roster.members[name] = member.model_copy(update={"revoked": member.revoked or datetime.now(UTC)})


def write_enrolment(folder: Path, name: str, path: Path) -> None:
    """Write the file that goes back to the hospital."""
    certificate = read_roster(folder).member(name).certificate
    Enrolment(certificate=certificate, authority=pem(authority_certificate(folder)).decode()).write(path)


def renew_server(folder: Path, hosts: Sequence[str] = (), *, days: float = SERVER_DAYS) -> None:
    """Certify the server afresh, for `hosts` or else for the same ones. Hospitals need do nothing."""
    server = load_server_credentials(folder)
    hosts = hosts or certificates.hosts_of(server.certificate)
    save(
        folder / SERVER_CERTIFICATE,
        pem(_authority(folder).certify_server(server.key.public_key(), hosts, days)),
    )


def load_server_credentials(folder: Path) -> Credentials:
    """All that a running server needs, which does not include the authority's key."""
    credentials = Credentials(
        load(folder / SERVER_KEY, "a federation's server key", certificates.parse_key),
        load(folder / SERVER_CERTIFICATE, "the server's certificate", x509.load_pem_x509_certificate),
        authority_certificate(folder),
    )
    credentials.check(folder / SERVER_CERTIFICATE)
    return credentials


def authority_certificate(folder: Path) -> x509.Certificate:
    return load(folder / AUTHORITY_CERTIFICATE, "the authority's certificate", x509.load_pem_x509_certificate)


def _authority(folder: Path) -> Authority:
    key = load(folder / AUTHORITY_KEY, "the authority's key", certificates.parse_key)
    certificate = authority_certificate(folder)
    if key.public_key() != certificate.public_key():
        raise FedwardenError(f"{folder / AUTHORITY_KEY} is the key of another federation")
    return Authority(key, certificate)


def _certified(folder: Path, name: str, key: PublicKey, days: float, former_keys: list[str]) -> Member:
    certificate = _authority(folder).certify_hospital(key, name, days)
    return Member(
        key=certificates.fingerprint(key),
        certificate=pem(certificate).decode(),
        expires=certificate.not_valid_after_utc,
        former_keys=former_keys,
    )


def _read_request(path: Path, fingerprint: str | None) -> tuple[str, PublicKey]:
    def parse(content: bytes) -> tuple[str, PublicKey]:
        found = blocks(content, "CERTIFICATE REQUEST")
        if len(found) > 1:
            raise FedwardenError(f"{path} holds {len(found)} different requests: give a file with one")
        request = x509.load_der_x509_csr(b"".join(found))
        if not request.is_signature_valid:
            raise ValueError("its sender does not hold the key")
        return certificates.common_name(request), request.public_key()

    name, key = load(path, "an enrolment request", parse)
    check_name(name)
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP384R1)):
        raise FedwardenError(f"the key in {path} is not ECDSA P-384: make it with `fedwarden enrol request`")
    certificates.check_fingerprint(key, fingerprint, path)
    return name, key


def _check_unused(roster: Roster, key: PublicKey) -> None:
    wanted = certificates.fingerprint(key)
    for name, member in roster.members.items():
        if wanted in (member.key, *member.former_keys):
            raise FedwardenError(f"this key has already served {name}: make a request from a new folder")


@contextmanager
def _editing(folder: Path) -> Iterator[Roster]:
    read_roster(folder)  # a mistyped folder is named before a lock file appears in it
    with _lock(folder):
        roster = read_roster(folder)
        yield roster
        roster.write(folder / ROSTER)


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    try:
        with FileLock(folder / ".roster.lock"):
            yield
    except OSError as error:
        raise FedwardenError(f"cannot change {folder}: {error.strerror}") from None
