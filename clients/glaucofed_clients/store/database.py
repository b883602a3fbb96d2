"""The SQLite file: its tables, and one connection per thread."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from glaucofed_common.errors import Failure
from glaucofed_common.files import check_format

FORMAT = 1
WAIT_S = 300  # for another writer, such as a large import

# A row of `parts` is what one origin (a source or a device) says about one examination, with a column `v_NAME` per
# biomarker. Parts are merged when they are read, so no origin can wipe what another wrote.
# Erasing a patient clears every table with a `patient` column.
SCHEMA = (
    "CREATE TABLE state (revision INTEGER NOT NULL, key_check TEXT)",
    "INSERT INTO state VALUES (0, NULL)",
    "CREATE TABLE changes (revision INTEGER PRIMARY KEY, patients BLOB NOT NULL)",
    "CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE biomarkers (name TEXT PRIMARY KEY, definition TEXT NOT NULL)",
    "CREATE TABLE findings (source INTEGER NOT NULL, kind TEXT, field TEXT, message TEXT)",
    "CREATE TABLE patients (id INTEGER PRIMARY KEY, place INTEGER NOT NULL)",
    "CREATE TABLE pages (id INTEGER PRIMARY KEY, sealed BLOB NOT NULL)",
    "CREATE TABLE images (name TEXT PRIMARY KEY, width INTEGER, height INTEGER, red REAL, green REAL, blue REAL)",
    """CREATE TABLE origins (
        id INTEGER PRIMARY KEY, source INTEGER, device TEXT, layout TEXT, UNIQUE (source, device, layout)
    )""",
    "CREATE TABLE imports (source INTEGER, digest TEXT, stamp INTEGER, bare INTEGER, PRIMARY KEY (source, digest))",
    """CREATE TABLE parts (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        patient INTEGER NOT NULL, eye INTEGER NOT NULL, axis INTEGER NOT NULL, visit INTEGER NOT NULL,
        origin INTEGER NOT NULL, reach INTEGER NOT NULL, stamp INTEGER NOT NULL,
        day REAL, label REAL, label_disc REAL, label_field REAL, sex REAL, photo TEXT, angiogram TEXT, vessel_mask TEXT,
        UNIQUE (patient, eye, axis, visit, origin)
    )""",
    "CREATE TABLE readings (key INTEGER PRIMARY KEY, content INTEGER NOT NULL, patient INTEGER NOT NULL)",
    "CREATE TABLE streams (key INTEGER PRIMARY KEY, device TEXT NOT NULL, highest INTEGER, gaps TEXT, lost INTEGER)",
    """CREATE TABLE instruments (
        name TEXT PRIMARY KEY, model TEXT, online INTEGER, seen REAL, stored INTEGER, models TEXT
    )""",
    """CREATE TABLE quarantine (
        id INTEGER PRIMARY KEY AUTOINCREMENT, digest INTEGER UNIQUE, device TEXT NOT NULL, sequence INTEGER,
        received REAL, patient INTEGER, reason BLOB NOT NULL, payload BLOB NOT NULL
    )""",
)


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._local = threading.local()
        if not path.exists():  # closing a file that is in use would drop this process's locks on it
            path.touch(mode=0o600)
        if not self._format():
            with self.transaction() as connection:
                if not self._format():
                    for statement in SCHEMA:
                        connection.execute(statement)
                    connection.execute(f"PRAGMA user_version = {FORMAT}")
        check_format(self._format(), FORMAT, path)

    def _format(self) -> int:
        return int(self.connection.execute("PRAGMA user_version").fetchone()[0])

    @property
    def connection(self) -> sqlite3.Connection:
        if getattr(self._local, "process", None) != os.getpid():
            connection = sqlite3.connect(self.path, timeout=WAIT_S, isolation_level=None)
            try:
                for setting in "journal_mode = WAL", "synchronous = FULL", "secure_delete = ON", "cache_size = -65536":
                    connection.execute(f"PRAGMA {setting}")
            except sqlite3.DatabaseError as error:
                raise Failure(f"{self.path} cannot be opened ({error}); restore it from a backup") from None
            self._local.connection, self._local.process = connection, os.getpid()
        own: sqlite3.Connection = self._local.connection
        return own

    def close(self) -> None:
        """Close this thread's connection. The next use opens another."""
        self.connection.close()
        self._local.process = None

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[sqlite3.Connection]:
        """All or nothing, on one view of the data. One inside another joins it."""
        connection = self.connection
        if connection.in_transaction:
            yield connection
            return
        try:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
            connection.commit()
        except sqlite3.OperationalError as error:
            raise Failure(f"{self.path}: {error}; nothing was changed") from error
        finally:
            connection.rollback()
