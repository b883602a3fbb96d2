"""A site's devices and its quarantine, for people to look at and act on."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from glaucofed_clients.edge.contract import READINGS, decode
from glaucofed_clients.edge.intake import Intake
from glaucofed_clients.edge.ledger import Arrival
from glaucofed_clients.edge.link import KEEPALIVE
from glaucofed_clients.edge.registry import read_registry
from glaucofed_clients.site import Site
from glaucofed_clients.store import readings
from glaucofed_common.errors import InputError
from glaucofed_common.proto.device_pb2 import Receipt

SILENT_SECONDS = 3 * KEEPALIVE  # a broker that is killed sends no last wills


@dataclass(frozen=True)
class DeviceState:
    name: str
    model: str
    online: bool
    revoked: bool
    last_seen: datetime | None
    stored: int
    quarantined: int
    missing: int  # sent, and not here yet
    lost: int  # not here, and no longer in the device's outbox
    models: dict[str, int]  # task: the version that the device runs


@dataclass(frozen=True)
class Quarantined:
    id: int
    device: str
    sequence: int  # 0 if the payload could not be read
    received: datetime
    reason: str


def devices(site: Site) -> list[DeviceState]:
    _prepare(site)
    states = []
    with site.store.transaction(write=False) as db:
        held = readings.held_counts(db)
        for name, enrolled in sorted(read_registry(site).devices.items()):
            state, (missing, lost) = readings.instrument(db, name), readings.absent(db, name)
            heard = state.seen is not None and time.time() - state.seen < SILENT_SECONDS
            states.append(
                DeviceState(
                    name=name,
                    model=state.model,
                    online=state.online and heard and not enrolled.revoked,
                    revoked=enrolled.revoked,
                    last_seen=_local(state.seen) if state.seen else None,
                    stored=state.stored,
                    quarantined=held.get(name, 0),
                    missing=missing,
                    lost=lost,
                    models=state.models,
                )
            )
    return states


def quarantine(site: Site, limit: int | None = 100) -> list[Quarantined]:
    """Newest first."""
    _prepare(site)
    with site.store.transaction(write=False) as db:
        entries = readings.held_entries(db, site.store.identities, limit)
    return [
        Quarantined(entry, held.device, held.sequence, _local(held.received), held.reason)
        for entry, held in entries.items()
    ]


def payload(site: Site, entry: int) -> bytes:
    """What a device sent, as it sent it: with the patient's id."""
    _prepare(site)
    with site.store.transaction(write=False) as db:
        found = readings.held_payload(db, site.store.identities, entry) if 0 < entry < 2**63 else None
    if found is None:
        raise InputError(f"the quarantine has no entry {entry}; see `glaucofed site quarantine list {site.folder}`")
    return found


def retry(site: Site) -> tuple[int, int]:
    """Check all of the quarantine again, as after adding a device or declaring a biomarker: (before, still held)."""
    entries, intake = quarantine(site, None), Intake(site)
    for entry in reversed(entries):
        receipts = intake.take([Arrival(entry.device, READINGS, payload(site, entry.id), fresh=False)])
        receipt = Receipt()
        decode(receipts[entry.device], receipt)
        if not receipt.refused:
            discard(site, [entry.id])
    return len(entries), len(quarantine(site, None))


def discard(site: Site, entries: Iterable[int]) -> None:
    with site.store.transaction() as db:
        for entry in entries:
            payload(site, entry)  # refuses a number that is not there
            readings.release(db, entry)


def _prepare(site: Site) -> None:
    with site.store.transaction(write=False) as db:
        if readings.has_tables(db):
            return
    with site.store.transaction() as db:
        readings.create_tables(db)


def _local(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds).astimezone()
