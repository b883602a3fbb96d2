"""Enrolling a site. Its key is made here and never sent, and an earlier enrolment holds until the new one does."""

from contextlib import AbstractContextManager
from pathlib import Path

import tomli_w

from glaucofed_clients.agent.connection import Connection, Refused, client, explained, make_key
from glaucofed_clients.agent.state import lock_file
from glaucofed_clients.site import SETTINGS, Site
from glaucofed_common import contact
from glaucofed_common.certificates import check_host
from glaucofed_common.config import parse, read_toml
from glaucofed_common.contact import Contact, Invitation
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.files import check_format, write_file
from glaucofed_common.processes import is_locked, locked

KEY, NEXT_KEY, PENDING = "node.key", "node.next.key", "enrolment.toml"


def read_invitation(path: Path, host: str | None = None) -> Invitation:
    """An enrolment file, with `host` in place of the server's name if one is given."""
    written = read_toml(path)
    if "token" not in written:
        raise InputError(f"{path} is not an enrolment file; the operator makes one with `glaucofed server enroll`")
    check_format(written.get("format"), contact.FORMAT, path)
    invitation = parse(Invitation, written, path)
    server = invitation.server.model_copy(update={"host": check_host(host or invitation.server.host)})
    return invitation.model_copy(update={"server": server})


def connection(site: Site) -> Connection | None:
    """How this site reaches its server; None if it has not enrolled."""
    if "server" not in read_toml(site.folder / SETTINGS):
        return None
    return Connection(site.section("server", Contact), site.keys / KEY)


def current(site: Site) -> Connection | None:
    """As `connection`, once a pending enrolment is complete."""
    complete(site)
    return connection(site)


def pending(site: Site) -> Invitation | None:
    """An enrolment that waits for the server to answer."""
    return read_invitation(site.keys / PENDING) if (site.keys / PENDING).exists() else None


def prepare(site: Site, invitation: Invitation) -> None:
    """Make a key for an invitation, and keep both until `complete` has the server's answer."""
    if invitation.site != site.name and is_locked(lock_file(site)):
        raise Failure(f"this enrolment renames the site '{site.name}' to '{invitation.site}'; stop the site first")
    with _one_at_a_time(site):
        earlier = pending(site)
        if earlier is None or earlier.token != invitation.token:
            make_key(site.keys / NEXT_KEY)
        write_file(site.keys / PENDING, tomli_w.dumps(invitation.model_dump()))


def complete(site: Site) -> None:
    """Finish a pending enrolment, if there is one. `Unreachable` leaves it pending, and a refusal discards it."""
    with _one_at_a_time(site):
        invitation = pending(site)
        if invitation is None:
            return
        applicant = Connection(invitation.server, site.keys / NEXT_KEY)
        try:
            apply(applicant, invitation.token)
        except Refused as refusal:
            if refusal.kind != "enrolment":
                raise
            _discard(site)
            raise InputError(f"the server refused to enrol '{invitation.site}': {refusal}") from None
        write_file(site.keys / KEY, applicant.key.read_bytes())
        site.save_section("server", invitation.server)
        site.save_section("site", site.identity.model_copy(update={"name": invitation.site}))
        _discard(site)


def apply(applicant: Connection, token: str) -> None:
    application = contact.Application(token=token, key=applicant.public_key())
    with explained(applicant.server), client(applicant.server) as http:
        http.post(contact.ENROL, json=application.model_dump()).raise_for_status()


def _one_at_a_time(site: Site) -> AbstractContextManager[None]:
    return locked(site.keys / "enrolment.lock", "this site is enrolling already; try again", patience=45)


def _discard(site: Site) -> None:
    (site.keys / PENDING).unlink()
    (site.keys / NEXT_KEY).unlink()
