"""A device's memory on disk: the readings that the site has not yet confirmed, and the models that it runs."""

import secrets
import sqlite3
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from glaucofed_clients.edge.contract import MAX_PAYLOAD
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.files import check_format
from glaucofed_common.proto.device_pb2 import Reading

FORMAT = 1
_TABLES = (
    "CREATE TABLE state (stream TEXT NOT NULL, recorded INTEGER NOT NULL, settled INTEGER NOT NULL)",
    "CREATE TABLE readings (sequence INTEGER PRIMARY KEY, payload BLOB NOT NULL)",
    "CREATE TABLE models (task TEXT PRIMARY KEY, payload BLOB NOT NULL)",
)


class Outbox:
    """Holds the readings numbered `settled` + 1 to `recorded`. One process at a time can open it, from any thread."""

    stream: str
    recorded: int
    settled: int

    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)
        self._lock = threading.RLock()
        self._db = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(path)
        except BaseException:
            self._db.close()
            raise

    def add(self, readings: Iterable[Reading], model: str) -> None:
        """Number the readings and write all of them or none. They survive a power cut once this returns."""
        with self._lock:
            last = self.recorded
            with self._transaction():
                for given in readings:
                    last += 1
                    reading = Reading()
                    reading.CopyFrom(given)
                    reading.sequence, reading.stream, reading.id = last, self.stream, given.id or uuid.uuid4().hex
                    reading.device_model = given.device_model or model
                    payload = reading.SerializeToString()
                    if len(payload) > MAX_PAYLOAD:
                        raise InputError(f"a reading is larger than {MAX_PAYLOAD >> 20} MiB; send a smaller image")
                    self._db.execute("INSERT INTO readings VALUES (?, ?)", (last, payload))
                self._db.execute("UPDATE state SET recorded = ?", (last,))
            self.recorded = last

    def payload(self, sequence: int) -> bytes:
        with self._lock:
            return bytes(self._db.execute("SELECT payload FROM readings WHERE sequence = ?", (sequence,)).fetchone()[0])

    def settle(self, through: int) -> None:
        """Delete the readings that the site has on its disk."""
        with self._lock:
            if through > self.settled:
                with self._transaction():
                    self._db.execute("DELETE FROM readings WHERE sequence <= ?", (through,))
                    self._db.execute("UPDATE state SET settled = ?", (through,))
                self.settled = through

    def models(self) -> dict[str, bytes]:
        with self._lock:
            return dict(self._db.execute("SELECT task, payload FROM models"))

    def keep_model(self, task: str, payload: bytes) -> None:
        with self._lock:
            self._db.execute("REPLACE INTO models VALUES (?, ?)", (task, payload))

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _prepare(self, path: Path) -> None:
        try:
            for pragma in "locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = FULL", "secure_delete = ON":
                self._db.execute(f"PRAGMA {pragma}")
            with self._transaction():
                if found := self._db.execute("PRAGMA user_version").fetchone()[0]:
                    check_format(found, FORMAT, path)
                else:
                    for table in _TABLES:
                        self._db.execute(table)
                    self._db.execute("INSERT INTO state VALUES (?, 0, 0)", (secrets.token_hex(8),))
                    self._db.execute(f"PRAGMA user_version = {FORMAT}")
            self.stream, self.recorded, self.settled = self._db.execute("SELECT * FROM state").fetchone()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise Failure(f"{path} is in use; a device's folder serves one process at a time") from None
            raise InputError(f"{path} cannot be read ({error}); move it aside to start an empty outbox") from None

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield
