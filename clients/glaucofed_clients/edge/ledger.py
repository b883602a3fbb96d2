"""The bookkeeping of one transaction: what each device has sent, and the receipt that it gets."""

import logging
import sqlite3
import time
from dataclasses import dataclass, field

from glaucofed_clients.edge.contract import MAX_SEQUENCE, encode, is_text
from glaucofed_clients.edge.progress import Progress
from glaucofed_clients.edge.vetting import MAX_TEXT
from glaucofed_clients.store import readings
from glaucofed_clients.store.identities import Identities
from glaucofed_common.errors import InputError
from glaucofed_common.proto.device_pb2 import Receipt, Refusal, Span, Status

log = logging.getLogger(__name__)

MAX_MODELS = 100  # that one device reports


@dataclass(slots=True)
class Arrival:
    device: str
    kind: str  # READINGS or STATUS
    payload: bytes
    fresh: bool = True  # False if it was kept from an earlier time, and so is no sign of life


@dataclass
class _Stream:
    key: int
    progress: Progress
    lost: int


@dataclass
class _Account:
    state: readings.Instrument
    streams: dict[str, _Stream] = field(default_factory=dict)
    latest: str | None = None  # the stream that the receipt speaks of
    sample: bytes = b""  # a payload in the form that the receipt takes
    refused: list[Refusal] = field(default_factory=list)


class Ledger:
    def __init__(self, db: sqlite3.Connection, identities: Identities, active: frozenset[str]) -> None:
        self.active = active
        self._db, self._identities, self._now = db, identities, time.time()
        self._accounts: dict[str, _Account] = {}

    def arrived(self, arrival: Arrival, stream: str, sequence: int) -> None:
        """A reading came, whatever becomes of it."""
        account = self._account(arrival.device)
        account.sample = arrival.payload
        if arrival.fresh:
            account.state.seen = self._now
        if 0 < sequence <= MAX_SEQUENCE:
            self._stream(account, stream).progress.arrived(sequence)

    def stored(self, device: str, model: str) -> None:
        state = self._accounts[device].state
        state.stored += 1
        state.model = model

    def quarantine(self, arrival: Arrival, sequence: int, clinic_id: str, reason: str) -> None:
        sequence = sequence if sequence <= MAX_SEQUENCE else 0
        patient = int(self._identities.numbers([clinic_id])[0]) if clinic_id.strip() else None
        held = readings.Held(arrival.device, sequence, self._now, reason)
        readings.hold(self._db, self._identities, held, arrival.payload, patient)
        self._account(arrival.device).refused.append(Refusal(sequence=sequence, reason=reason))

    def report(self, arrival: Arrival, status: Status) -> None:
        """A last will says no more than that the device is gone, so what was known of it stays."""
        if max(status.last_sequence, status.settled_through) > MAX_SEQUENCE or len(status.models) > MAX_MODELS:
            raise InputError(f"sequence numbers end at {MAX_SEQUENCE}, and a device runs at most {MAX_MODELS} models")
        account = self._account(arrival.device)
        state = account.state
        state.online, state.model = status.online, status.device_model[:MAX_TEXT] or state.model
        if status.online or status.models:
            state.models = {task[:MAX_TEXT]: version for task, version in status.models.items()}
        if arrival.fresh and status.online:
            state.seen = self._now
        if status.last_sequence:
            account.sample, stream = arrival.payload, self._stream(account, status.stream)
            stream.progress.expect(status.last_sequence)
            stream.lost += stream.progress.abandon(status.settled_through)

    def close(self) -> dict[str, bytes]:
        """Write it all down. Gives the receipts by device, to be sent once the transaction has committed."""
        receipts = {}
        for device, account in self._accounts.items():
            if device in self.active:
                readings.save_instrument(self._db, account.state)
            for stream in account.streams.values():
                progress = stream.progress
                readings.save_stream(self._db, stream.key, device, progress.highest, progress.gaps, stream.lost)
            if account.refused:
                log.warning("device %s: readings quarantined: %d", device, len(account.refused))
            if account.refused or account.latest is not None:
                receipts[device] = encode(_receipt(account), as_json=is_text(account.sample))
        return receipts

    def _account(self, device: str) -> _Account:
        if device not in self._accounts:
            self._accounts[device] = _Account(readings.instrument(self._db, device))
        return self._accounts[device]

    def _stream(self, account: _Account, name: str) -> _Stream:
        account.latest = name
        if name not in account.streams:
            key = readings.keyed(self._identities, f"{account.state.name}\0{name}".encode())
            highest, gaps, lost = readings.stream(self._db, key)
            account.streams[name] = _Stream(key, Progress(highest, gaps), lost)
        return account.streams[name]


def _receipt(account: _Account) -> Receipt:
    if account.latest is None:
        return Receipt(refused=account.refused)
    progress = account.streams[account.latest].progress
    return Receipt(
        stream=account.latest,
        settled_through=progress.settled_through,
        missing=[Span(first=first, last=last) for first, last in progress.gaps],
        refused=account.refused,
    )
