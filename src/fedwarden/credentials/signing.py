"""Signatures by a server's key, which anyone can check against the federation's fingerprint."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID
from pydantic import BaseModel, ValidationError

from fedwarden.credentials.certificates import fingerprint, pem
from fedwarden.credentials.hospital import Credentials
from fedwarden.credentials.storage import FORMAT
from fedwarden.errors import FedwardenError

Content = TypeVar("Content", bound=BaseModel)
_ALGORITHM = ec.ECDSA(hashes.SHA384())
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError, UnsupportedAlgorithm)


@dataclass(frozen=True)
class Signer:
    key: ec.EllipticCurvePublicKey
    federation: str
    """The fingerprint of the authority that certified the key as its server's."""

    @classmethod
    def certified(cls, certificate: x509.Certificate, authority: x509.Certificate) -> Self:
        """Dates are not checked: a record must outlive the certificate that it was signed under."""
        certificate.verify_directly_issued_by(authority)
        purposes = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
        key = certificate.public_key()
        if ExtendedKeyUsageOID.SERVER_AUTH not in purposes or not isinstance(key, ec.EllipticCurvePublicKey):
            raise InvalidSignature
        return cls(key, fingerprint(authority.public_key()))

    def signed(self, kind: str, content: bytes, signature: str) -> bool:
        try:
            self.key.verify(bytes.fromhex(signature), _labelled(kind, content), _ALGORITHM)
        except (InvalidSignature, ValueError):
            return False
        return True


def sign(own: Credentials, kind: str, content: bytes) -> str:
    return own.key.sign(_labelled(kind, content), _ALGORITHM).hex()


def signed_document(own: Credentials, content: BaseModel) -> bytes:
    """Readable JSON that carries the certificates needed to check it."""
    kind, values = type(content).__name__.lower(), content.model_dump(mode="json")
    document = {
        "format": FORMAT,
        kind: values,
        "signature": sign(own, kind, _canonical(values)),
        "certificate": pem(own.certificate).decode(),
        "authority": pem(own.authority).decode(),
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def open_signed(stored: bytes, model: type[Content], source: Path | str) -> tuple[Content, Signer]:
    kind = model.__name__.lower()
    try:
        document = json.loads(stored, object_pairs_hook=_without_repeats)
        if (version := document.pop("format")) != FORMAT:
            raise FedwardenError(f"{source} has format {version!r:.20}; this release reads format {FORMAT}")
        chain = [document.pop(name).encode() for name in ("certificate", "authority")]
        signer = Signer.certified(*map(x509.load_pem_x509_certificate, chain))
        values, signature = document.pop(kind), document.pop("signature")
        if document or not signer.signed(kind, _canonical(values), signature):
            raise InvalidSignature
        return model.model_validate(values), signer
    except (InvalidSignature, x509.ExtensionNotFound):
        raise FedwardenError(f"{source} is not what a server signed") from None
    except (ValidationError, *_MALFORMED):
        raise FedwardenError(f"{source} is not a signed {kind}, or it is damaged") from None


def _labelled(kind: str, content: bytes) -> bytes:
    """The label keeps a signature on one kind of thing from passing for another, or for a TLS handshake."""
    return f"fedwarden {kind}\n".encode() + content


def _canonical(values: Any) -> bytes:
    return json.dumps(values, sort_keys=True, separators=(",", ":")).encode()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A person would read the first of two equal keys, and the signature would cover the second."""
    if len(values := dict(pairs)) < len(pairs):
        raise InvalidSignature
    return values
