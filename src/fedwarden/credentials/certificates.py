"""Keys and X.509 certificates. Each certificate serves one purpose, so no hospital can pose as the server."""

import hashlib
import ipaddress
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes as PublicKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedwarden.errors import FedwardenError

Key = ec.EllipticCurvePrivateKey

AUTHORITY_DAYS = 7300
_CLOCK_SKEW = timedelta(days=1)
_HOST_NAME = re.compile(r"(?!-)[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP384R1())


def key_pem(key: Key) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def parse_key(text: bytes) -> Key:
    key = serialization.load_pem_private_key(text, password=None)
    if not isinstance(key, Key):
        raise ValueError("not an elliptic-curve key")
    return key


def pem(signed: x509.Certificate | x509.CertificateSigningRequest) -> bytes:
    return signed.public_bytes(serialization.Encoding.PEM)


def fingerprint(key: PublicKey) -> str:
    """128 bits of the key's SHA-256, grouped to be read out over the telephone."""
    der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).digest()[:16].hex("-", 2)


def check_fingerprint(key: PublicKey | str, expected: str | None, source: object) -> None:
    found = key if isinstance(key, str) else fingerprint(key)
    if expected is not None and re.sub(r"\W", "", expected).lower() != found.replace("-", ""):
        raise FedwardenError(f"{source} has the fingerprint {found}, not {expected!r}")


def common_name(signed: x509.Certificate | x509.CertificateSigningRequest) -> str:
    return "".join(str(part.value) for part in signed.subject.get_attributes_for_oid(NameOID.COMMON_NAME))


def hosts_of(certificate: x509.Certificate) -> list[str]:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [str(name.value) for name in names]


def has_expired(certificate: x509.Certificate) -> bool:
    return certificate.not_valid_after_utc <= datetime.now(UTC)


def signing_request(name: str, key: Key) -> x509.CertificateSigningRequest:
    return x509.CertificateSigningRequestBuilder().subject_name(_subject(name)).sign(key, hashes.SHA384())


@dataclass(frozen=True)
class Authority:
    """The federation's own certificate authority."""

    key: Key
    certificate: x509.Certificate

    @classmethod
    def create(cls) -> Self:
        key, name = new_key(), f"fedwarden federation {secrets.token_hex(4)}"
        signs_certificates_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        draft = (
            _draft(name, key.public_key(), AUTHORITY_DAYS)
            .issuer_name(_subject(name))
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_certificates_only, critical=True)
        )
        return cls(key, draft.sign(key, hashes.SHA384()))

    def certify_server(self, key: PublicKey, hosts: Sequence[str], days: float) -> x509.Certificate:
        if not hosts:
            raise FedwardenError("the server needs at least one host name or address that hospitals dial")
        names = x509.SubjectAlternativeName([_host(host) for host in hosts])
        draft = _draft("fedwarden server", key, days).add_extension(names, critical=False)
        return self._sign(draft, ExtendedKeyUsageOID.SERVER_AUTH)

    def certify_hospital(self, key: PublicKey, name: str, days: float) -> x509.Certificate:
        return self._sign(_draft(name, key, days), ExtendedKeyUsageOID.CLIENT_AUTH)

    def _sign(self, draft: x509.CertificateBuilder, purpose: x509.ObjectIdentifier) -> x509.Certificate:
        issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return (
            draft.issuer_name(self.certificate.subject)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=True)
            .add_extension(issuer_key, critical=False)
            .sign(self.key, hashes.SHA384())
        )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(name: str, key: PublicKey, days: float) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _host(host: str) -> x509.GeneralName:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if not _HOST_NAME.fullmatch(host):
            raise FedwardenError(
                f"{host!r} is not a host name or an IP address: give one host, without a scheme or a port"
            ) from None
        return x509.DNSName(host.lower())
    if address.is_unspecified:
        raise FedwardenError(f"{host} is an address to listen on: give the one that hospitals dial")
    return x509.IPAddress(address)
