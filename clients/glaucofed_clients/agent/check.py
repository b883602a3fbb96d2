"""`site check`: everything that a site needs in order to take part, with the fix for whatever is missing."""

import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from glaucofed_clients.agent import enrolment
from glaucofed_clients.agent.connection import Connection, Refused, Unreachable, certificate_fault, hello
from glaucofed_clients.agent.fleet import Fleet
from glaucofed_clients.agent.settings import read_settings
from glaucofed_clients.agent.state import lock_file
from glaucofed_clients.edge.registry import broker_settings
from glaucofed_clients.edge.setup import check_broker
from glaucofed_clients.site import POLICY, SETTINGS, Site
from glaucofed_common import PROTOCOL, __version__
from glaucofed_common.contact import Contact, clock_fault, version_fault
from glaucofed_common.errors import Failure
from glaucofed_common.processes import is_locked

OF_THE_SERVER = ("name", "port", "certificate", "clock", "version", "enrolment")
LEAST_FREE_BYTES = 10**9
CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["ok", "failed", "skipped"]
    message: str  # after a failure: the cause and the fix


def check_site(site: Site) -> list[Check]:
    """Changes nothing, and may run beside `site start`. A mistake in `site.toml` is an `InputError`."""
    read_settings(site)
    done = {check.name: check for check in _server_checks(site)}
    checks = [done.get(name, Check(name, "skipped", "the server was not reached")) for name in OF_THE_SERVER]
    own = {"policy": _policy, "data": _data, "broker": _broker, "disk": _disk}
    return checks + [_attempt(name, test, site) for name, test in own.items()]


def _attempt(name: str, test: Callable[[Site], str], site: Site) -> Check:
    try:
        return Check(name, "ok", test(site))
    except Failure as failure:
        return Check(name, "failed", str(failure))


def _verdict(name: str, fault: str | None, otherwise: str) -> Check:
    return Check(name, "failed", fault) if fault else Check(name, "ok", otherwise)


def _server_checks(site: Site) -> Iterator[Check]:
    known = enrolment.pending(site) or enrolment.connection(site)
    if known is None:
        fix = f"ask the operator for an enrolment file, and run `glaucofed site init {site.folder} --enrolment FILE`"
        yield from (Check(name, "skipped", "this site has no server") for name in OF_THE_SERVER[:-1])
        yield Check("enrolment", "skipped", f"to join a consortium, {fix}")
        return
    server = known.server
    try:
        asked, greeting, answered = time.time(), hello(server), time.time()
    except Failure as failure:
        yield from _diagnose(server, failure)
        return
    yield Check("name", "ok", f"the server is at {server.host}")
    yield Check("port", "ok", f"port {server.port} answers")
    yield Check("certificate", "ok", f"it covers {server.host}, and is from the enrolment's authority")
    ahead = min(max(0, asked - greeting.time), answered - greeting.time)  # the least that explains the answer
    yield _verdict("clock", clock_fault(ahead), f"{abs(ahead):.1f} s from the server's")
    fault = version_fault((__version__, str(PROTOCOL)), (greeting.version, str(greeting.protocol)))
    yield _verdict("version", fault, f"{__version__} here and {greeting.version} there work together")
    if isinstance(known, Connection):
        yield _verdict("enrolment", _key_fault(known), f"the server accepts the key of '{site.name}'")
    else:
        yield Check("enrolment", "failed", f"it is pending; `glaucofed site start {site.folder}` completes it")


def _key_fault(connection: Connection) -> str | None:
    try:
        with closing(Fleet(connection)) as fleet:
            fleet.probe()
    except Refused as refusal:
        return None if refusal.kind in ("clock", "version") else str(refusal)  # the gateway checks the key first
    except Failure as failure:
        return str(failure)
    return None


def _diagnose(server: Contact, failure: Failure) -> Iterator[Check]:
    """The first step on the way to the server that fails."""
    try:
        found = socket.getaddrinfo(server.host, server.port, type=socket.SOCK_STREAM)
    except OSError as error:
        fix = f"ask for it to be added to DNS or /etc/hosts, or correct `host` under [server] in {SETTINGS}"
        yield Check("name", "failed", f"'{server.host}' does not resolve ({error.strerror}); {fix}")
        return
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    yield Check("name", "ok", f"{server.host} is {', '.join(addresses)}")
    fault = _port_fault(server, addresses)
    yield _verdict("port", fault, f"port {server.port} answers")
    if not fault:
        other = f"what answers there is not the gateway ({failure.__cause__ or failure}); check the port and any proxy"
        cause = certificate_fault(failure, server) or other if isinstance(failure, Unreachable) else str(failure)
        yield Check("certificate", "failed", cause)


def _port_fault(server: Contact, addresses: list[str]) -> str | None:
    try:
        socket.create_connection((server.host, server.port), CONNECT_SECONDS).close()
    except ConnectionRefusedError:
        other = "IPv4" if all(":" in address for address in addresses) else "IPv6"
        return (
            f"the machine answers, but nothing listens on {server.address}: the server is stopped, or listens on "
            f"loopback only or on {other} only; ask the operator to run `glaucofed server status`, which says which"
        )
    except OSError as error:
        if all(":" in address for address in addresses):
            return f"{server.host} is on IPv6 only, and was not reached ({error}); ask the operator for an IPv4 address"
        return (
            f"no answer from {server.address} ({error}); allow outbound TCP to it in the firewall, or set HTTPS_PROXY"
        )
    return None


def _policy(site: Site) -> str:
    return f"nothing over fewer than {site.policy.min_patients} patients leaves"


def _data(site: Site) -> str:
    exams, least = site.store.exams(), site.policy.min_patients
    if exams.empty:
        raise Failure(f"the site holds no data; import some with `glaucofed site import {site.folder} FILE`")
    usable = exams[["label", "label_disc", "label_field", "vessel_mask"]].notna().any(axis=1)
    patients, labelled = exams["patient"].nunique(), exams.loc[usable, "patient"].nunique()
    if labelled < least:
        raise Failure(
            f"{labelled} of {patients} patients have a label or a vessel mask, and {POLICY} asks for {least}; "
            "import labels, or enter them on the clinic page"
        )
    return f"{len(exams):,} examinations of {patients:,} patients, of whom {labelled:,} are labelled"


def _broker(site: Site) -> str:
    if broker_settings(site).broker == "embedded" and not is_locked(lock_file(site)):
        return "the embedded broker will start with the site"
    return check_broker(site)


def _disk(site: Site) -> str:
    free = shutil.disk_usage(site.folder).free
    if not os.access(site.folder, os.W_OK):
        raise Failure(f"{site.folder} cannot be written to; run as its owner, on a disk that is not read-only")
    if free < LEAST_FREE_BYTES:
        raise Failure(f"only {free / 1e6:,.0f} MB are free; make room for 1 GB. {site.folder / 'cache'} can be deleted")
    return f"{free / 1e9:,.1f} GB are free"
