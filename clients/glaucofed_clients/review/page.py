"""Gathers what the review states: connections, what can leave, what is stored, and what has left so far."""

import stat
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from glaucofed_clients import exit as gate
from glaucofed_clients.agent.enrolment import connection, pending
from glaucofed_clients.agent.state import AgentSettings
from glaucofed_clients.audit import AuditLog
from glaucofed_clients.clinic import GRPC_PORT, PAGE_PORT
from glaucofed_clients.edge.registry import broker_settings, read_registry
from glaucofed_clients.ledger import read_ledger
from glaucofed_clients.masker import Masker
from glaucofed_clients.site import Site
from glaucofed_common import __version__
from glaucofed_common.errors import Failure
from glaucofed_common.web.pages import render
from glaucofed_common.web.serving import Listener

OUT, IN, LOCAL = "outbound", "inbound, from the network", "inbound, local only"
STORED = {
    "store.sqlite": "Measurements, dates, sex, labels, device readings and the privacy ledger, under keyed pseudonyms. "
    "The clinic's ids and quarantined payloads are encrypted. No names or birth dates.",
    "sources": "Source files that an import wrote: the names of columns and folders.",
    "images": "Photos, angiograms and masks without their metadata. They are not encrypted.",
    "keys": "The site's key for pseudonyms and ids, its node and signing keys, passwords, tokens and masking secrets.",
    "cache": "Features and scores of single patients, and frozen weights. Erasing a patient empties it.",
    "models": "Every finished model, adapted to this site's patients.",
    "results": "This site's figures in full, with those that were withheld.",
    "audit.jsonl": "The record of every reply to the server.",
    "errors.log": "Tracebacks of failed steps. They may hold patients' values, and never leave.",
    "site.toml": "The site's name, the salt of its splits, and the addresses above.",
    "policy.toml": "What this site allows.",
    "mosquitto": "The broker's configuration, and messages that wait in it, which hold the clinic's ids.",
    "review.html": "An earlier copy of this page.",
    "state": "Whether the site is running and connected.",
}


class Connection(NamedTuple):
    purpose: str
    direction: str
    address: str
    protection: str


@dataclass(frozen=True)
class Stored:
    name: str
    content: str
    megabytes: float
    open_to_others: bool


def review_page(site: Site) -> str:
    masker, policy = Masker(site), site.policy
    try:
        entries, broken = list(AuditLog(site).entries()), None
    except Failure as failure:
        entries, broken = [], str(failure)
    steps = [entry for entry in entries if entry["reply"] == "step" and entry["sums"]]
    connections = _connections(site)
    return render(
        __package__,
        "review.html",
        site=site,
        policy=policy,
        version=__version__,
        written=f"{datetime.now(UTC):%F %H:%M} UTC",
        connections=connections,
        enrolled=any(row.direction == OUT for row in connections),
        open_ports=sum(row.direction == IN for row in connections),
        holdings=gate.describe(site, masker.signing_key, private=policy.privacy is not None),
        kept_back=sorted(set(site.store.exams().columns) & set(site.store.biomarkers()) - set(site.exams().columns)),
        peers=masker.known_peers(),
        ledger=read_ledger(site),
        stored=[_stored(path) for path in sorted(site.folder.iterdir()) if not path.name.startswith("store.sqlite-")],
        replies=len(entries),
        broken=broken,
        sent=sorted(Counter((entry["task"], entry["masked"]) for entry in steps).items()),
        protection={entry["task"]: entry["protected"] for entry in steps},
    )


def _connections(site: Site) -> list[Connection]:
    """Each one that `site start` makes or accepts."""
    rows = []
    if link := connection(site) or pending(site):
        protection = "TLS, against the authority pinned at enrolment; the site signs each request with its node key"
        rows.append(Connection("Training", OUT, link.server.address, protection))
    broker, devices = broker_settings(site), len(read_registry(site).active())
    host, direction = ("all interfaces", IN) if broker.hosts else ("127.0.0.1", LOCAL)
    protection = (
        "TLS; a password and an access list per device"
        if broker.broker == "mosquitto"
        else "No TLS; one password for all devices, so for trials only"
    )
    purpose = f"Devices ({devices}), {broker.broker} broker"
    rows.append(Connection(purpose, direction, f"{host}, port {broker.port or 'not yet chosen'}", protection))
    for section, purpose, usual in ("clinic", "Clinic page", PAGE_PORT), ("grpc", "Predict and Explain", GRPC_PORT):
        listener = site.section(section, Listener)
        port = listener.port or (f"{usual}, or a free one" if listener.port is None else "chosen at start")
        protection = "TLS and a token" if listener.certificate else "A token"
        rows.append(Connection(purpose, LOCAL if listener.local else IN, f"{listener.host}, port {port}", protection))
    metrics = site.section("agent", AgentSettings).metrics_port or "chosen at start"
    rows.append(Connection("Metrics", LOCAL, f"127.0.0.1, port {metrics}", "None; counts, and no patient data"))
    return rows


def _stored(path: Path) -> Stored:
    files = [file for file in (path, *path.rglob("*")) if file.is_file()]
    reachable = all(part.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for part in (path, path.parent))
    content = STORED.get(path.name, "Not one of the site's usual files.")
    return Stored(path.name, content, sum(file.stat().st_size for file in files) / 1e6, reachable)
