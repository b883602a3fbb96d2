"""A private certificate authority, for the server, a site's broker and the pages."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self, cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from glaucofed_common.errors import InputError
from glaucofed_common.files import private_folder, write_file

LOOPBACK = ("localhost", "127.0.0.1", "::1")
AUTHORITY_DAYS = 20 * 365
DAYS = 365
RENEW_DAYS = 30  # a certificate with less time left is issued again


@dataclass(frozen=True)
class Credentials:
    """The paths of a certificate and its private key, both PEM."""

    certificate: Path
    key: Path


@dataclass(frozen=True)
class Authority:
    """A folder with `ca.crt`, `ca.key` and the certificates that they signed."""

    folder: Path

    @classmethod
    def ensure(cls, folder: Path, name: str) -> Self:
        """The authority in `folder`, created on first use."""
        authority = cls(private_folder(folder))
        if not authority.certificate.exists():
            key = ec.generate_private_key(ec.SECP256R1())
            builder = _start(name, _subject(name), key, key, AUTHORITY_DAYS, authority=True)
            _save(authority.credentials("ca"), builder.sign(key, hashes.SHA256()), key)
        return authority

    @property
    def certificate(self) -> Path:
        """What the other side needs in order to trust this authority. It is no secret."""
        return self.credentials("ca").certificate

    def credentials(self, stem: str) -> Credentials:
        return Credentials(self.folder / f"{stem}.crt", self.folder / f"{stem}.key")

    def issue(self, into: Credentials, name: str, hosts: Iterable[str], days: float = DAYS) -> Credentials:
        """Write a new key and a server's certificate for `hosts`, with the common name `name`."""
        alternatives = [_alternative(host) for host in dict.fromkeys(hosts)]
        key = ec.generate_private_key(ec.SECP256R1())
        own = self.credentials("ca")
        signer = cast(ec.EllipticCurvePrivateKey, serialization.load_pem_private_key(own.key.read_bytes(), None))
        builder = _start(name, read_certificate(own.certificate).subject, key, signer, days, authority=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        builder = builder.add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
        _save(into, builder.sign(signer, hashes.SHA256()), key)
        return into

    def serving(self, stem: str, hosts: Iterable[str]) -> Credentials:
        """A server's credentials for `hosts` and loopback, issued again when a host is missing or time runs out."""
        wanted = [check_host(host) for host in (*hosts, *LOOPBACK)]
        credentials = self.credentials(stem)
        if credentials.certificate.exists():
            certificate = read_certificate(credentials.certificate)
            if set(wanted) <= set(hosts_of(certificate)) and days_left(certificate) > RENEW_DAYS:
                return credentials
        return self.issue(credentials, stem, wanted)


def check_host(host: str) -> str:
    """A host name or an IP address, in the form in which a certificate holds it."""
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"([A-Za-z0-9_][A-Za-z0-9_-]{0,62}\.)*[A-Za-z][A-Za-z0-9_-]{0,62}", host):
            raise InputError(
                f"{host!r} is neither a host name nor an IP address; leave out any port or scheme"
            ) from None
        return host.lower()


def read_certificate(path: Path) -> x509.Certificate:
    return x509.load_pem_x509_certificate(path.read_bytes())


def hosts_of(certificate: x509.Certificate) -> list[str]:
    """The names and addresses that a certificate covers."""
    found = [item.value for item in certificate.extensions if isinstance(item.value, x509.SubjectAlternativeName)]
    return [str(name.value) for names in found for name in names]


def days_left(certificate: x509.Certificate) -> float:
    return (certificate.not_valid_after_utc - datetime.now(UTC)) / timedelta(days=1)


def _alternative(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(check_host(host))


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:64])])


def _start(
    name: str,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    days: float,
    *,
    authority: bool,
) -> x509.CertificateBuilder:
    """A certificate with the extensions that strict verifiers require. It starts a day early, for slow clocks."""
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name))
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=authority, path_length=0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )


def _save(into: Credentials, certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> None:
    """The certificate goes first and returns last, so that a kill never leaves it beside another's key."""
    pem = serialization.Encoding.PEM
    into.certificate.unlink(missing_ok=True)
    write_file(into.key, key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    write_file(into.certificate, certificate.public_bytes(pem))
