"""Statements that change the store. All run inside a transaction."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from itertools import zip_longest

import numpy as np

from glaucofed_clients.checks.findings import Finding
from glaucofed_clients.images import Picture
from glaucofed_clients.records import IMAGES
from glaucofed_clients.store import patients
from glaucofed_clients.store.identities import Identities, pseudonym_text
from glaucofed_clients.store.parts import (
    DERIVED,
    KEY,
    OWN_FIELDS,
    Parts,
    Reach,
    column_name,
    present,
    upsert,
)
from glaucofed_clients.store.reading import stored_biomarkers
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array

MAX_BIOMARKERS = 500
LOGGED = 2000  # revisions that the log of changes keeps, and patients per revision
OF_SOURCE = "origin IN (SELECT id FROM origins WHERE source = ?)"
_SAME_KEY = " AND ".join(f"{name} = ?" for name in KEY)


def declare(db: sqlite3.Connection, biomarkers: Mapping[str, Biomarker]) -> None:
    rows = [(name, biomarker.model_dump_json(exclude_defaults=True)) for name, biomarker in biomarkers.items()]
    db.executemany("INSERT OR REPLACE INTO biomarkers VALUES (?, ?)", rows)


def add_pictures(db: sqlite3.Connection, pictures: Iterable[Picture]) -> None:
    db.executemany("INSERT OR IGNORE INTO images VALUES (?, ?, ?, ?, ?, ?)", map(astuple, pictures))


def add_parts(db: sqlite3.Connection, parts: Parts, numbers: Array, source: int, stamps: Array, *, clear: bool) -> None:
    origins = np.array(
        [_origin(db, source, *pair) for pair in zip_longest(parts.devices, parts.layouts, fillvalue="")], dtype=np.int64
    )
    keys = {"patient": numbers[parts.patient], "eye": parts.eye, "axis": parts.axis, "visit": parts.visit}
    for name in set(IMAGES) & set(parts.fields):
        _drop_derived(db, keys, name, parts.fields[name])
    _add_columns(db, parts.fields)
    upsert(
        db, keys | {"origin": origins[parts.device], "reach": parts.reach, "stamp": stamps}, parts.fields, clear=clear
    )
    touch(db, keys["patient"])


def _drop_derived(db: sqlite3.Connection, keys: Mapping[str, Array], role: str, images: Array) -> None:
    """What was computed from an examination's image no longer holds when another takes its place."""
    held = present(images)
    db.executemany(
        f"DELETE FROM parts WHERE {OF_SOURCE} AND {_SAME_KEY} "
        f"AND NOT EXISTS (SELECT 1 FROM parts WHERE {_SAME_KEY} AND {role} = ?)",
        [
            (DERIVED, *key, *key, image)
            for *key, image in zip(*(keys[name][held].tolist() for name in KEY), images[held], strict=True)
        ],
    )


def attach(db: sqlite3.Connection, exams: Sequence[int], fields: Mapping[str, Array], source: int, stamp: int) -> int:
    """Add fields to examinations. Gives how many of them are still stored."""
    query = f"SELECT {', '.join(KEY)} FROM parts WHERE id = ?"
    found = {place: key for place, exam in enumerate(exams) for key in db.execute(query, [exam])}
    if not found or not fields:
        return len(found)
    keys = dict(zip(KEY, np.array(list(found.values())).T, strict=True))
    constants = {"origin": _origin(db, source, ""), "reach": Reach.ATTACHED, "stamp": stamp}
    keys |= {name: np.full(len(found), value) for name, value in constants.items()}
    _add_columns(db, fields)
    upsert(db, keys, {name: column[list(found)] for name, column in fields.items()}, clear=True)
    touch(db, keys["patient"])
    return len(found)


def set_findings(db: sqlite3.Connection, source: int, findings: Iterable[Finding]) -> None:
    db.execute("DELETE FROM findings WHERE source = ?", [source])
    db.executemany("INSERT INTO findings VALUES (?, ?, ?, ?)", [(source, *astuple(finding)) for finding in findings])


def remove_patient(db: sqlite3.Connection, identities: Identities, number: int) -> bool:
    """Whether there was anything to remove."""
    before = db.total_changes
    query = (
        "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND c.name = 'patient'"
    )
    for (table,) in db.execute(query).fetchall():
        db.execute(f'DELETE FROM "{table}" WHERE patient IN (?, ?)', (number, pseudonym_text(number)))
    patients.remove(db, identities, np.array([number]))
    removed = db.total_changes > before
    touch(db)
    return removed


def forget_unused_pictures(db: sqlite3.Connection) -> set[str]:
    """Gives the names of those in use."""
    used = " UNION ".join(f"SELECT {name} FROM parts WHERE {name} IS NOT NULL" for name in IMAGES)
    db.execute(f"DELETE FROM images WHERE name NOT IN ({used})")
    return {name for (name,) in db.execute("SELECT name FROM images")}


def _origin(db: sqlite3.Connection, source: int, device: str, layout: str = "") -> int:
    key = source, device, layout
    db.execute("INSERT OR IGNORE INTO origins (source, device, layout) VALUES (?, ?, ?)", key)
    return int(db.execute("SELECT id FROM origins WHERE source = ? AND device = ? AND layout = ?", key).fetchone()[0])


def _add_columns(db: sqlite3.Connection, fields: Iterable[str]) -> None:
    stored = stored_biomarkers(db)
    new = sorted(set(fields) - {*OWN_FIELDS, *stored})
    if len(stored) + len(new) > MAX_BIOMARKERS:
        raise InputError(f"a site holds at most {MAX_BIOMARKERS} biomarkers; map fewer columns")
    for name in new:
        db.execute(f"ALTER TABLE parts ADD COLUMN {column_name(name)} REAL")


def touch(db: sqlite3.Connection, numbers: Array | None = None) -> None:
    """Start the next revision, and log whom it changed. A change of anyone, or of very many, empties the log."""
    db.execute("UPDATE state SET revision = revision + 1")
    if numbers is None or len(numbers) > LOGGED:
        db.execute("DELETE FROM changes")
        return
    db.execute("INSERT INTO changes SELECT revision, ? FROM state", [numbers.astype("<i8").tobytes()])
    db.execute("DELETE FROM changes WHERE revision <= (SELECT revision FROM state) - ?", [LOGGED])
