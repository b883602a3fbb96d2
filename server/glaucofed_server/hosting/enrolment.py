"""Who belongs to the consortium. The server keeps public keys, and the hashes of tokens that are not used yet."""

import hashlib
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Literal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from glaucofed_common.config import Strict, parse
from glaucofed_common.contact import Application, Invitation
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.files import check_format, write_json
from glaucofed_common.processes import locked
from glaucofed_server.hosting.folder import Server

FORMAT = 1
MEMBERS = "sites.json"
VALID_DAYS = 14


class Member(Strict):
    key: str | None = None  # PEM; None until the site has enrolled, and after revocation
    enrolled: datetime | None = None
    token: str | None = None  # the hash of the open invitation's token
    expires: datetime | None = None
    revoked: datetime | None = None
    former_keys: tuple[str, ...] = ()

    @property
    def standing(self) -> Literal["enrolled", "invited", "revoked"]:
        return "enrolled" if self.key else "invited" if self.token else "revoked"

    def with_key(self, key: str | None, **changes: datetime) -> "Member":
        former = (*self.former_keys, self.key) if self.key else self.former_keys
        return Member.model_validate({"key": key, "former_keys": former, **changes})


def members(server: Server) -> dict[str, Member]:
    path = server.folder / MEMBERS
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged; restore it from a backup") from None
    check_format(stored.get("format"), FORMAT, path)
    return {name: parse(Member, member, path) for name, member in stored["sites"].items()}


@contextmanager
def _changing(server: Server) -> Iterator[dict[str, Member]]:
    with locked(server.state / "sites.lock", f"another command is changing {MEMBERS}; try again"):
        sites = members(server)
        yield sites
        stored = {name: sites[name].model_dump(mode="json") for name in sorted(sites)}
        write_json(server.folder / MEMBERS, {"format": FORMAT, "sites": stored})


def invite(server: Server, name: str, *, renew: bool = False, days: float = VALID_DAYS) -> Invitation:
    """Open an invitation, in place of any earlier one. An enrolled site's key holds until the new one is used."""
    token = secrets.token_urlsafe(32)
    invitation = parse(Invitation, {"site": name, "token": token, "server": server.contact}, "enrolment")
    with _changing(server) as sites:
        for other in sites:
            if other != name and other.lower() == name.lower():
                raise InputError(f"'{name}' differs from the site '{other}' in case alone; choose another name")
        member = sites.get(name, Member())
        if member.key and not renew:
            raise InputError(f"site '{name}' is enrolled already; to replace its key, add --renew")
        expires = datetime.now(UTC) + timedelta(days=days)
        sites[name] = member.model_copy(update={"token": _hash(token), "expires": expires})
    return invitation


def redeem(server: Server, application: Application) -> str:
    """Enrol a key, and give its site's name. A site whose answer was lost may ask again with the same key."""
    key, now = _canonical(application.key), datetime.now(UTC)
    with _changing(server) as sites:
        holder = next((name for name, member in sites.items() if member.key == key), None)
        name = next((name for name, member in sites.items() if member.token == _hash(application.token)), None)
        if name is None and holder:
            return holder
        if name is None:
            raise InputError("this enrolment file has been used, replaced or revoked; ask the operator for a new one")
        if (sites[name].expires or now) <= now:
            raise InputError("this enrolment file has expired; ask the operator for a new one")
        if holder or any(key in member.former_keys for member in sites.values()):
            raise InputError("this key has been enrolled before; enrol with a new one")
        sites[name] = sites[name].with_key(key, enrolled=now)
    return name


def revoke(server: Server, name: str) -> None:
    """Shut out a site's key and its open invitation. A running gateway follows from its next request."""
    with _changing(server) as sites:
        if name not in sites:
            raise InputError(f"'{name}' is not a site of this server; {suggest(name, sites)}")
        sites[name] = sites[name].with_key(None, revoked=datetime.now(UTC))


class Roll:
    """The sites' keys for the gateway, read again whenever the file changes."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.current: dict[str, str] = {}  # key: site
        self.former: dict[str, str] = {}
        self._stamp: tuple[int, int] | None = None

    def refresh(self) -> bool:
        """Whether anything changed."""
        path = self.server.folder / MEMBERS
        stamp = (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None
        if stamp == self._stamp:
            return False
        sites, self._stamp = members(self.server), stamp
        self.current = {member.key: name for name, member in sites.items() if member.key}
        self.former = {key: name for name, member in sites.items() for key in member.former_keys}
        return True


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _canonical(pem: str) -> str:
    try:
        key = serialization.load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in ("secp256r1", "secp384r1"):
        raise InputError("key: send an ECDSA public key on P-256 or P-384, as PEM")
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
