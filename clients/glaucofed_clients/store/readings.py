"""The store's account of devices: which readings it holds, how far each stream has come, and the quarantine.

Whatever text a device chose, but for its model's name, is kept as a keyed hash or sealed.
"""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from glaucofed_clients.store.identities import Identities


@dataclass
class Instrument:
    """What a device has said of itself."""

    name: str
    model: str = ""
    online: bool = False
    seen: float | None = None  # seconds since 1970
    stored: int = 0
    models: dict[str, int] = field(default_factory=dict)  # task: version


@dataclass(frozen=True)
class Held:
    """A payload in quarantine."""

    device: str
    sequence: int  # 0 if unknown
    received: float  # seconds since 1970
    reason: str


def keyed(identities: Identities, content: bytes) -> int:
    """A keyed hash that fits an SQLite integer."""
    return int.from_bytes(identities.digest(content)[:8], signed=True)


def create_tables(db: sqlite3.Connection) -> None:
    """They are there from the start."""


def has_tables(db: sqlite3.Connection) -> bool:
    return True


def known_contents(db: sqlite3.Connection, keys: Sequence[int]) -> dict[int, int]:
    """Of the readings with these keys, those that are stored, each with the hash of its content."""
    query = "SELECT readings.key, content FROM json_each(?) AS wanted JOIN readings ON readings.key = wanted.value"
    return dict(db.execute(query, [json.dumps(keys)]))


def add_readings(db: sqlite3.Connection, rows: Iterable[tuple[int, int, int]]) -> None:
    """Rows of key, hash of the content, and patient."""
    db.executemany("INSERT INTO readings VALUES (?, ?, ?)", rows)


def stream(db: sqlite3.Connection, key: int) -> tuple[int, list[tuple[int, int]], int]:
    """The highest sequence number, the gaps below it, and how many readings can no longer come."""
    row = db.execute("SELECT highest, gaps, lost FROM streams WHERE key = ?", [key]).fetchone() or (0, "[]", 0)
    return row[0], [(first, last) for first, last in json.loads(row[1])], row[2]


def save_stream(
    db: sqlite3.Connection, key: int, device: str, highest: int, gaps: Sequence[tuple[int, int]], lost: int
) -> None:
    db.execute("REPLACE INTO streams VALUES (?, ?, ?, ?, ?)", (key, device, highest, json.dumps(gaps), lost))


def absent(db: sqlite3.Connection, device: str) -> tuple[int, int]:
    """How many of a device's readings are missing for now, and how many for good."""
    rows = db.execute("SELECT gaps, lost FROM streams WHERE device = ?", [device]).fetchall()
    return sum(last - first + 1 for gaps, _ in rows for first, last in json.loads(gaps)), sum(lost for _, lost in rows)


def instrument(db: sqlite3.Connection, name: str) -> Instrument:
    row = db.execute("SELECT model, online, seen, stored, models FROM instruments WHERE name = ?", [name]).fetchone()
    return Instrument(name, row[0], bool(row[1]), row[2], row[3], json.loads(row[4])) if row else Instrument(name)


def save_instrument(db: sqlite3.Connection, state: Instrument) -> None:
    row = state.name, state.model, state.online, state.seen, state.stored, json.dumps(state.models)
    db.execute("REPLACE INTO instruments VALUES (?, ?, ?, ?, ?, ?)", row)


def hold(db: sqlite3.Connection, identities: Identities, held: Held, payload: bytes, patient: int | None) -> None:
    """Put a payload in quarantine. A second copy only renews the reason."""
    db.execute(
        "INSERT INTO quarantine VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (digest) DO UPDATE SET reason = excluded.reason",
        (
            keyed(identities, held.device.encode() + b"\0" + payload),
            *(held.device, held.sequence, held.received, patient),
            *(identities.seal(held.reason.encode(errors="replace")), identities.seal(payload)),
        ),
    )


def release(db: sqlite3.Connection, entry: int) -> None:
    db.execute("DELETE FROM quarantine WHERE id = ?", [entry])


def held_entries(db: sqlite3.Connection, identities: Identities, limit: int | None) -> dict[int, Held]:
    """By their number, newest first."""
    query = "SELECT id, device, sequence, received, reason FROM quarantine ORDER BY id DESC LIMIT ?"
    return {
        entry: Held(device, sequence, received, identities.unseal(reason).decode())
        for entry, device, sequence, received, reason in db.execute(query, [-1 if limit is None else limit])
    }


def held_payload(db: sqlite3.Connection, identities: Identities, entry: int) -> bytes | None:
    row = db.execute("SELECT payload FROM quarantine WHERE id = ?", [entry]).fetchone()
    return identities.unseal(row[0]) if row else None


def held_counts(db: sqlite3.Connection) -> Mapping[str, int]:
    return dict(db.execute("SELECT device, count(*) FROM quarantine GROUP BY device"))


def erase_mentions(db: sqlite3.Connection, identities: Identities, clinic_id: str) -> bool:
    """Remove the quarantined payloads that were too broken to name a patient, but hold this id somewhere."""
    wanted = clinic_id.strip().casefold()
    rows = db.execute("SELECT id, payload FROM quarantine WHERE patient IS NULL")
    # Without its zero bytes, UTF-16 reads as text too.
    payloads = ((entry, identities.unseal(sealed).replace(b"\0", b"")) for entry, sealed in rows)
    found = [entry for entry, payload in payloads if wanted in payload.decode(errors="replace").casefold()]
    for entry in found:
        release(db, entry)
    return bool(found)
