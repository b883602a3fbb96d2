"""The store as nodes, devices and pages use it."""

import json
import secrets
import shutil
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glaucofed_clients.checks.findings import Finding
from glaucofed_clients.checks.values import Reliability
from glaucofed_clients.records import LABELS, Measurement
from glaucofed_clients.store import patients, reading, readings, writing
from glaucofed_clients.store.database import Database
from glaucofed_clients.store.identities import ANONYMOUS, Identities, pseudonym_number, pseudonym_text
from glaucofed_clients.store.measurements import Rejected, screen_measurements
from glaucofed_clients.store.parts import CLINIC, DERIVED, DEVICES
from glaucofed_common.catalogue import CATALOGUE, Biomarker
from glaucofed_common.errors import Failure, InputError, suggest
from glaucofed_common.files import private_folder, write_file


class Store:
    """Safe to use from several threads and processes. `patient` always means a pseudonym."""

    def __init__(self, folder: Path, salt: str) -> None:
        self.folder = folder
        self.images = private_folder(folder / "images")
        self._database = Database(folder / "store.sqlite")
        self.identities = self._unlock(private_folder(folder / "keys") / "store.key", salt)
        self._cached: tuple[int, pd.DataFrame] | None = None

    def _unlock(self, key: Path, salt: str) -> Identities:
        """Make the key on first use. Later, refuse any other: it would file known patients as new ones."""
        if self._one("SELECT key_check FROM state") is None:
            with self.transaction() as db:
                if not key.exists():
                    write_file(key, secrets.token_bytes(32))
                db.execute("UPDATE state SET key_check = ?", [Identities(key.read_bytes(), salt).key_check])
        identities = Identities(key.read_bytes()[:32], salt) if key.exists() else None
        if identities is None or identities.key_check != self._one("SELECT key_check FROM state"):
            raise Failure(f"{key} is missing, or is not the key of this store; restore it from a backup")
        return identities

    def _one(self, query: str, *arguments: object) -> Any:
        rows = self._database.connection.execute(query, arguments).fetchall()
        return rows[0][0] if rows else None

    def transaction(self, *, write: bool = True) -> AbstractContextManager[sqlite3.Connection]:
        """All that this thread writes inside is kept durably, or none of it. Transactions nest."""
        return self._database.transaction(write=write)

    def revision(self) -> int:
        """Changes whenever the examinations may have. Notes do not count."""
        return int(self._one("SELECT revision FROM state"))

    def changed(self, since: int) -> list[str] | None:
        """The patients whose examinations changed after that revision. None where it may be anyone."""
        with self.transaction(write=False) as db:
            return reading.changed(db, since, self.revision())

    def close(self) -> None:
        self._database.close()

    def exams(self, patient: str | Sequence[str] | None = None) -> pd.DataFrame:
        """One row per examination: `records.FIXED_COLUMNS`, then a float column per biomarker that the rows hold.

        Each series is contiguous and oldest first. The order depends on neither the key nor the order of imports.
        """
        uncommitted = self._database.connection.in_transaction
        with self.transaction(write=False) as db:
            if patient is not None or uncommitted:
                return reading.exams(reading.merged(db, self.identities, patient), self.images)
            cached, revision = self._cached, self.revision()
            if cached is None or cached[0] != revision:
                cached = self._cached = revision, reading.exams(reading.merged(db, self.identities), self.images)
            return cached[1].copy(deep=False)

    def devices(self, patient: str | Sequence[str] | None = None) -> pd.DataFrame:
        """The rows of `exams`, with `exam` and, per biomarker and image, the device that gave it or None."""
        with self.transaction(write=False) as db:
            return reading.devices(reading.merged(db, self.identities, patient))

    def biomarkers(self) -> dict[str, Biomarker]:
        """The catalogue, with what this site's sources declared."""
        declared = self._database.connection.execute("SELECT name, definition FROM biomarkers ORDER BY name")
        return {**CATALOGUE, **{name: Biomarker.model_validate_json(text) for name, text in declared}}

    def declare(self, biomarkers: Mapping[str, Biomarker]) -> None:
        with self.transaction() as db:
            writing.declare(db, biomarkers)

    def findings(self) -> list[Finding]:
        """What the latest import of each source found."""
        rows = self._database.connection.execute("SELECT DISTINCT kind, field, message FROM findings")
        return [Finding(*row) for row in rows]

    def pseudonym(self, clinic_id: str) -> str:
        """What the patient is, or would be, known by."""
        return self.pseudonyms([clinic_id])[0]

    def pseudonyms(self, clinic_ids: Iterable[str]) -> list[str]:
        return [pseudonym_text(number) for number in self.identities.numbers(clinic_ids).tolist()]

    def clinic_id(self, patient: str) -> str | None:
        """For the clinic page and local exports only. None for an unknown patient, or one who came without an id."""
        return self.clinic_ids([patient])[0]

    def clinic_ids(self, pseudonyms: Iterable[str]) -> list[str | None]:
        numbers = [pseudonym_number(pseudonym) for pseudonym in pseudonyms]
        with self.transaction(write=False) as db:
            found = patients.clinic_ids(db, self.identities, np.array(numbers, dtype=np.int64))
        named = {number: one for number, one in found.items() if not one.startswith(ANONYMOUS)}
        return [named.get(number) for number in numbers]

    def note(self, key: str) -> Any:
        """What `set_note` kept, or None."""
        return json.loads(self._one("SELECT value FROM notes WHERE key = ?", key) or "null")

    def set_note(self, key: str, value: Any) -> None:
        with self.transaction() as db:
            db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (key, json.dumps(value)))

    def put_measurements(self, batch: Sequence[Measurement], limits: Reliability | None = None) -> list[Rejected]:
        """Merge measurements into their visits. Of two values from one device on one day, the later one stays."""
        if not batch:
            return []
        screened = screen_measurements(batch, self.biomarkers(), limits or Reliability())
        with self.transaction() as db:
            for picture, content in screened.images.items():
                write_file(self.images / picture.name, content)
            writing.add_pictures(db, screened.images)
            numbers = patients.add(db, self.identities, screened.parts)
            writing.add_parts(db, screened.parts, numbers, DEVICES, screened.stamps, clear=False)
        return screened.rejected

    def put_derived(self, values: pd.DataFrame, declared: Mapping[str, Biomarker] | None = None) -> None:
        """Keep biomarkers that were computed from images, indexed by `exam`. They go when the image changes."""
        with self.transaction() as db:
            writing.declare(db, declared or {})
            known = self.biomarkers()
            for name in values.columns.difference(list(known)):
                raise InputError(f"'{name}' is not a known biomarker; {suggest(name, known)}")
            fields = {name: values[name].to_numpy(dtype=float) for name in values}
            writing.attach(db, values.index.tolist(), fields, DERIVED, time.time_ns() // 1000)

    def set_label(self, exams: int | Sequence[int], value: int | None, label: str = "label") -> None:
        """Label examinations by their `exam`. That holds over any import, until None takes it back."""
        if label not in LABELS:
            raise InputError(f"'{label}' is not a label; {suggest(label, LABELS)}")
        if value not in (0, 1, None):
            raise InputError(f"{label} must be 0 or 1, not {value!r}")
        ids = np.atleast_1d(exams).tolist()
        with self.transaction() as db:
            column = np.full(len(ids), np.nan if value is None else float(value))
            if writing.attach(db, ids, {label: column}, CLINIC, time.time_ns() // 1000) < len(ids):
                raise InputError("that examination is no longer stored; look the patient up again")

    def erase(self, clinic_id: str) -> int:
        """Remove a patient from every table that has a `patient` column, with images and caches.

        Gives the number of examinations that went.
        """
        patient = self.pseudonym(clinic_id)
        with self.transaction() as db:
            count = len(self.exams(patient))
            mentioned = readings.erase_mentions(db, self.identities, clinic_id)
            if not writing.remove_patient(db, self.identities, pseudonym_number(patient)) and not mentioned:
                raise InputError("no patient with that id is stored; give the clinic's own id, with any leading zeros")
        self._cached = None
        self.sweep_images()
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        self._database.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds the old pages
        return count

    def sweep_images(self) -> None:
        """Delete the images that no examination uses."""
        with self.transaction() as db:
            used = writing.forget_unused_pictures(db)
            for path in self.images.iterdir():
                if path.name not in used:
                    path.unlink()
