"""The bridge against a paho subscriber that does the same checks and commits each reading.

Both empty the same backlog from a real Mosquitto over TLS into SQLite with `synchronous = FULL`. The readings are
synthetic: 50 tonometers, cuffs and perimeters, with 1, 3 and 5 values, and a new patient for every fifth reading.
The bridge runs in a process of its own, and its time counts from when it logs in.
"""

import sqlite3
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.brokers import Mosquitto, bridge_process, broker_site, peak_mb, wait_until
from glaucofed_clients.checks.values import Reliability, possible_range
from glaucofed_clients.edge import overview, setup
from glaucofed_clients.edge.bridge import SUBSCRIPTIONS
from glaucofed_clients.edge.contract import READINGS, RECEIPTS, decode, device_topic, encode
from glaucofed_clients.edge.credentials import read_access
from glaucofed_clients.edge.device import make_reading
from glaucofed_clients.edge.link import Link
from glaucofed_clients.edge.mosquitto import BRIDGE, QUEUED_MESSAGES
from glaucofed_clients.edge.vetting import Vetter
from glaucofed_clients.store.readings import keyed
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.proto.device_pb2 import Reading

DEVICES = 50
FIELD = {"field_md": -3.5, "field_psd": 2.5, "field_vfi": 93, "fixation_losses": 8, "false_positives": 3}
CUFF = {"systolic_pressure": 128, "diastolic_pressure": 82, "heart_rate": 70}
VISIT = ("right", {"iop": 17}), ("left", {"iop": 19}), (None, CUFF), ("right", FIELD), ("left", FIELD)


def run(readings="20000", repeats="3") -> dict:
    count = int(readings) // DEVICES * DEVICES
    pairs = [(_drain(_ours, count)["s"], _drain(_baseline, count)) for _ in range(int(repeats))]
    ours, baseline = (statistics.median(times) for times in zip(*pairs, strict=True))
    waits = _idle_waits()
    return {
        "readings": count,
        "ours_per_s": round(count / ours),
        "baseline_per_s": round(count / baseline),
        "ratio": round(baseline / ours, 2),
        "idle_median_ms": round(1000 * statistics.median(waits), 1),
        "idle_worst_ms": round(1000 * max(waits), 1),
        **{f"backlog_{size}": _drain(_ours, size) for size in (QUEUED_MESSAGES // 10, QUEUED_MESSAGES)},
    }


def _payload(device: int, sequence: int) -> bytes:
    eye, values = VISIT[device % len(VISIT)]
    patient = f"P{device // len(VISIT)}-{sequence}"
    reading = make_reading(patient, {name: (value, CATALOGUE[name].unit) for name, value in values.items()}, eye=eye)
    reading.sequence, reading.id, reading.device_model = sequence, f"reading-{sequence}", f"Model {len(values)}"
    return encode(reading)


@contextmanager
def _site(devices: int):
    with tempfile.TemporaryDirectory() as scratch:
        site = broker_site(Path(scratch, "site"))
        for device in range(devices):
            setup.add_device(site, f"d{device}", Path(scratch, f"d{device}"))
        with Mosquitto(site) as broker:
            yield broker, [read_access(Path(scratch, f"d{device}")) for device in range(devices)]


def _drain(subscriber, count: int):
    """What `subscriber` measures over a backlog in which the devices' readings are interleaved."""
    with _site(DEVICES) as (broker, accesses), ExitStack() as stack:
        with Link(setup.site_access(broker.site), lasting=True).connected(SUBSCRIPTIONS):
            overview.devices(broker.site)  # creates the store
        links = [stack.enter_context(Link(access).connected()) for access in accesses]
        for sequence in range(1, count // DEVICES + 1):
            for device, link in enumerate(links):
                link.publish(device_topic(f"d{device}", READINGS), _payload(device, sequence))
                link.receive(0)
        stack.close()
        return subscriber(broker, count)


def _ours(broker, count: int) -> dict:
    def stored():
        with broker.site.store.transaction(write=False) as db:
            return db.execute("SELECT total(stored) FROM instruments").fetchone()[0] == count

    with bridge_process(broker.site) as child:
        wait_until(lambda: broker.log.read_text().count(f" as {BRIDGE} ") == 2, what="its login", pause=0.001)
        start = time.perf_counter()
        wait_until(stored, 300)
        return {"s": round(time.perf_counter() - start, 3), "mb": peak_mb(child.process.pid)}


class _Plain:
    """The same checks, duplicate test, pseudonyms and sealed ids, in plain Python. It sends no receipts."""

    def __init__(self, site, count: int) -> None:
        self.left, self.identities = count, site.store.identities
        self.vetter, self.limits = Vetter(CATALOGUE, None), dict(Reliability())
        self.db = sqlite3.connect(site.folder / "plain.sqlite")
        self.db.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
            CREATE TABLE readings (key INTEGER PRIMARY KEY);
            CREATE TABLE patients (id INTEGER PRIMARY KEY, clinic_id BLOB);
            CREATE TABLE measures (patient, eye, day, name, value, device, PRIMARY KEY (patient, eye, day, name))
                WITHOUT ROWID;
        """)

    def on_message(self, client, _, message) -> None:
        reading = Reading()
        decode(message.payload, reading)
        found = self.vetter.measurement(reading)
        for name, value in found.values.items():
            low, high = possible_range(CATALOGUE[name])
            assert low <= value <= high and value < self.limits.get(name, float("inf"))
        key = keyed(self.identities, f"{message.topic}\0{reading.id}".encode())
        with self.db as db:
            if db.execute("INSERT OR IGNORE INTO readings VALUES (?)", [key]).rowcount:
                clinic_id = found.patient.casefold().encode()
                visit = keyed(self.identities, clinic_id), found.eye or "", found.taken.toordinal()
                db.execute("INSERT OR IGNORE INTO patients VALUES (?, ?)", (visit[0], self.identities.seal(clinic_id)))
                rows = [(*visit, name, value, found.device) for name, value in found.values.items()]
                db.executemany("REPLACE INTO measures VALUES (?, ?, ?, ?, ?, ?)", rows)
        client.ack(message.mid, message.qos)
        self.left -= 1
        if not self.left:
            client.disconnect()


def _baseline(broker, count: int) -> float:
    access, start = setup.site_access(broker.site), time.perf_counter()
    client = Client(CallbackAPIVersion.VERSION2, access.client, clean_session=False, manual_ack=True)
    client.username_pw_set(access.username, access.password)
    client.tls_set(str(access.authority))
    client.on_message = _Plain(broker.site, count).on_message
    client.connect(access.host, access.port)
    client.loop_forever()
    return time.perf_counter() - start


def _idle_waits() -> list[float]:
    """Seconds from publishing one reading to holding the receipt that it is on the site's disk."""
    waits = []
    with (
        _site(1) as (broker, [access]),
        bridge_process(broker.site) as child,
        Link(access).connected([device_topic("d0", RECEIPTS)]) as link,
    ):
        child.listen()
        for sequence in range(1, 101):
            time.sleep(0.03)
            start = time.perf_counter()
            link.publish(device_topic("d0", READINGS), _payload(0, sequence))
            wait_until(lambda: link.receive(1), pause=0)
            waits.append(time.perf_counter() - start)
    return waits
