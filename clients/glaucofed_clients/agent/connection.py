"""Reaching the server, and saying why that failed."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from glaucofed_common import PROTOCOL, __version__, contact
from glaucofed_common.contact import Contact
from glaucofed_common.errors import Failure
from glaucofed_common.files import write_file

PIECE_BYTES = 2**18
HOST_MISMATCH = 62, 64  # OpenSSL's codes for a name and an address


class Unreachable(Failure):
    """No answer came. Trying again may help."""


class Refused(Failure):
    """The server answered no. `kind` is the gateway's word for why: key, clock, version, late and others."""

    def __init__(self, reason: str, kind: str) -> None:
        super().__init__(reason)
        self.kind = kind


@dataclass(frozen=True)
class Connection:
    server: Contact
    key: Path  # this site's private key

    def private_key(self) -> ec.EllipticCurvePrivateKey:
        try:
            return cast(ec.EllipticCurvePrivateKey, serialization.load_pem_private_key(self.key.read_bytes(), None))
        except (OSError, ValueError):
            raise Failure(f"{self.key} is missing or damaged; ask the operator for a new enrolment file") from None

    def public_key(self) -> str:
        form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        return self.private_key().public_key().public_bytes(*form).decode()


def make_key(path: Path) -> None:
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    write_file(path, ec.generate_private_key(ec.SECP256R1()).private_bytes(*form))


@dataclass
class _Pieces(httpx.SyncByteStream):
    """A time-out covers one whole write, so a model in one piece would never get through a slow line."""

    content: bytes

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self.content), PIECE_BYTES):
            yield self.content[start : start + PIECE_BYTES]


def _send_in_pieces(request: httpx.Request) -> None:
    request.stream = _Pieces(request.content)


def client(server: Contact) -> httpx.Client:
    """A client that trusts the server's own authority alone, and follows no redirection. It honours HTTPS_PROXY."""
    return httpx.Client(
        base_url=f"https://{server.address}",
        verify=contact.trusting(server.authority),
        headers={contact.VERSION_HEADER: __version__, contact.PROTOCOL_HEADER: str(PROTOCOL)},
        timeout=httpx.Timeout(2 * contact.HOLD_SECONDS, connect=10),
        limits=httpx.Limits(keepalive_expiry=30),
        event_hooks={"request": [_send_in_pieces]},
        trust_env=not contact.is_loopback(server.host),
    )


@contextmanager
def explained(server: Contact) -> Iterator[None]:
    """Turn the errors of requests into `Refused` and `Unreachable`."""
    try:
        yield
    except httpx.HTTPStatusError as error:
        raise _refusal(error.response) from None
    except httpx.HTTPError as error:
        symptom = str(error).rstrip(".") or type(error).__name__
        cause = certificate_fault(error, server) or f"{symptom}; `glaucofed site check` says why"
        raise Unreachable(f"cannot reach {server.address}: {cause}") from error


def _refusal(response: httpx.Response) -> Refused:
    try:
        answer = response.json()
        reason, kind = str(answer["detail"]), str(answer["kind"])
    except (ValueError, KeyError, TypeError):
        reason, kind = f"the server answered with HTTP status {response.status_code}", "other"
    return Refused("".join(filter(str.isprintable, reason[:300])), kind)


def certificate_fault(error: BaseException | None, server: Contact) -> str | None:
    """What is wrong with the server's certificate, if that is the cause of `error`."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    if not isinstance(error, ssl.SSLCertVerificationError):
        return None
    if error.verify_code in HOST_MISMATCH:
        return (
            f"the server's certificate does not cover '{server.host}'; "
            f"ask the operator to add '{server.host}' to `hosts` in server.toml and to restart the server"
        )
    if error.verify_message in ("certificate has expired", "certificate is not yet valid"):
        return f"the server's {error.verify_message}; check the date on both machines"
    return (
        "the certificate is not from the authority in this site's enrolment; either a proxy inspects TLS and must "
        "exempt this server, or the server was set up anew and the site needs a new enrolment file"
    )


def hello(server: Contact) -> contact.Hello:
    with explained(server), client(server) as http:
        return contact.Hello.model_validate_json(http.get(contact.HELLO).raise_for_status().content)
