"""What the bridge does with a batch of messages: one transaction, and then the receipts that it has earned."""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from glaucofed_clients.checks.values import Reliability
from glaucofed_clients.edge.contract import STATUS, decode
from glaucofed_clients.edge.ledger import Arrival, Ledger
from glaucofed_clients.edge.registry import Roster, broker_settings
from glaucofed_clients.edge.vetting import Vetter
from glaucofed_clients.records import Measurement
from glaucofed_clients.site import Site
from glaucofed_clients.store import readings
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.proto.device_pb2 import Reading, Status

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Candidate:
    """A reading that is well-formed."""

    arrival: Arrival
    sequence: int
    key: int  # a hash of the device's name and the reading's id
    content: int  # a hash of what was measured
    measurement: Measurement


class Intake:
    def __init__(self, site: Site) -> None:
        self._store = site.store
        self._roster = Roster(site)
        zone = broker_settings(site).timezone
        self._zone = ZoneInfo(zone) if zone else None
        self._limits = site.section("reliability", Reliability)
        with self._store.transaction() as db:
            readings.create_tables(db)

    def take(self, arrivals: Sequence[Arrival]) -> dict[str, bytes]:
        """Store or quarantine every arrival, durably, and give each device's receipt.

        An error means that the store cannot be written, and that nothing may be acknowledged.
        """
        try:
            return self._take(arrivals)
        except Exception as error:
            if isinstance(error, OSError | sqlite3.Error | Failure) and not isinstance(error, InputError):
                raise
            if len(arrivals) == 1:
                return self._take(arrivals, f"it could not be stored ({type(error).__name__}: {error!s:.200})")
        # One payload is at fault in a way that no check foresaw. Halving finds it, and the rest go on.
        middle = len(arrivals) // 2
        return self.take(arrivals[:middle]) | self.take(arrivals[middle:])

    def _take(self, arrivals: Sequence[Arrival], fault: str | None = None) -> dict[str, bytes]:
        vetter, active = Vetter(self._store.biomarkers(), self._zone), self._roster.active()
        with self._store.transaction() as db:
            ledger, candidates = Ledger(db, self._store.identities, active), []
            for arrival in arrivals:
                if arrival.kind == STATUS:
                    self._status(arrival, ledger, fault)
                elif candidate := self._vet(arrival, vetter, ledger, fault):
                    candidates.append(candidate)
            self._keep(db, candidates, ledger)
            return ledger.close()

    def _status(self, arrival: Arrival, ledger: Ledger, fault: str | None) -> None:
        if arrival.device not in ledger.active:
            return
        status = Status()
        try:
            if fault:
                raise InputError(fault)
            decode(arrival.payload, status)
            ledger.report(arrival, status)
        except InputError as error:
            log.warning("device %s sent a status that cannot be read: %s", arrival.device, error)

    def _vet(self, arrival: Arrival, vetter: Vetter, ledger: Ledger, fault: str | None) -> _Candidate | None:
        reading, device, identities = Reading(), arrival.device, self._store.identities
        try:
            if fault:
                with suppress(Exception):  # for the sequence number and the patient, as far as they can be read
                    decode(arrival.payload, reading)
                raise InputError(fault)
            if not arrival.payload:
                raise InputError("the payload is empty")
            decode(arrival.payload, reading)
            if device not in ledger.active:
                raise InputError("this device is revoked, or was never added; see `glaucofed site device add`")
            measurement = vetter.measurement(reading)
        except InputError as error:
            ledger.arrived(arrival, reading.stream, reading.sequence)
            ledger.quarantine(arrival, reading.sequence, reading.patient, str(error))
            return None
        sequence = reading.sequence
        ledger.arrived(arrival, reading.stream, sequence)
        key = readings.keyed(identities, f"{device}\0{reading.id}".encode())
        reading.sequence, reading.stream = 0, ""  # the same reading may come again in another stream
        content = readings.keyed(identities, reading.SerializeToString())
        return _Candidate(arrival, sequence, key, content, measurement)

    def _keep(self, db: sqlite3.Connection, candidates: list[_Candidate], ledger: Ledger) -> None:
        contents, new = readings.known_contents(db, [candidate.key for candidate in candidates]), []
        for candidate in candidates:
            if candidate.key not in contents:
                contents[candidate.key] = candidate.content
                new.append(candidate)
            elif contents[candidate.key] != candidate.content:
                _refuse(candidate, "id: another reading has this id; give each reading its own", ledger)
        faults: dict[int, list[str]] = {}
        for rejected in self._store.put_measurements([candidate.measurement for candidate in new], self._limits):
            faults.setdefault(rejected.index, []).append(f"{rejected.field}: {rejected.reason}")
        for index, found in faults.items():
            _refuse(new[index], "; ".join(found) + " (any other values were stored)", ledger)
        # A reading with a fault does not take up its id, so that it can be corrected and sent again.
        whole = [candidate for index, candidate in enumerate(new) if index not in faults]
        patients = self._store.identities.numbers(candidate.measurement.patient for candidate in whole).tolist()
        readings.add_readings(db, [(c.key, c.content, patient) for c, patient in zip(whole, patients, strict=True)])
        for candidate in whole:
            ledger.stored(candidate.arrival.device, candidate.measurement.device)


def _refuse(candidate: _Candidate, reason: str, ledger: Ledger) -> None:
    ledger.quarantine(candidate.arrival, candidate.sequence, candidate.measurement.patient, reason)
