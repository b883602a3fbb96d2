"""Writing one import into the store, inside its transaction."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from glaucofed_clients.images import Picture
from glaucofed_clients.ingest.source import Source
from glaucofed_clients.store import Store, writing
from glaucofed_clients.store.parts import OWN_FIELDS, Axis, Parts, Reach
from glaucofed_clients.store.writing import OF_SOURCE
from glaucofed_common.messages import Array


def next_stamp(db: sqlite3.Connection) -> int:
    """Now, in microseconds; and later than any earlier import, whatever the clock did."""
    return int(max(time.time_ns() // 1000, db.execute("SELECT coalesce(max(stamp), 0) + 1 FROM imports").fetchone()[0]))


def clear_source(db: sqlite3.Connection, source: int) -> int:
    """Remove all that a source stored. Gives how many parts that was."""
    db.execute("DELETE FROM imports WHERE source = ?", [source])
    writing.touch(db)
    return db.execute(f"DELETE FROM parts WHERE {OF_SOURCE}", [source]).rowcount


def supersede(db: sqlite3.Connection, source: int, digest: str, stamp: int, *, bare: bool) -> None:
    """Record a table's import. Remove what this source, or a bare import, took from it under an earlier mapping."""
    same = "digest = ? AND (source = ? OR bare)"
    for earlier in db.execute(f"SELECT source, stamp FROM imports WHERE {same}", (digest, source)).fetchall():
        db.execute(f"DELETE FROM parts WHERE {OF_SOURCE} AND stamp = ?", earlier)
        if earlier[0] != source:
            writing.set_findings(db, earlier[0], [])
        writing.touch(db)
    db.execute(f"DELETE FROM imports WHERE {same}", (digest, source))
    db.execute("INSERT INTO imports VALUES (?, ?, ?, ?)", (source, digest, stamp, bare))


def by_device(parts: Parts, source: Source) -> Iterator[Parts]:
    """A field that has another device than its row is stored apart, under that device."""
    of_row = source.columns["device"].of if "device" in source.columns else ()
    apart: dict[str, dict[str, Array]] = {}
    rest: dict[str, Array] = {}
    for name, values in parts.fields.items():
        device = source.columns[name].device if name in source.columns else None
        if device is None and of_row and name not in of_row:
            device = source.device or ""
        (rest if device is None else apart.setdefault(device, {}))[name] = values
    for device, fields in apart.items():
        yield replace(parts, devices=[device], layouts=["apart"], device=np.zeros_like(parts.device), fields=fields)
    yield replace(parts, fields=rest)


def move_images(store: Store, pictures: Mapping[str, Picture], staging: Path) -> None:
    """They are on the disk before the rows that name them are committed."""
    for name in pictures:
        with (staging / name).open("rb") as file:
            os.fsync(file.fileno())
        (staging / name).replace(store.images / name)


def loose_ends(db: sqlite3.Connection, source: int, stamp: int, parts: Parts) -> list[str]:
    """What a user would not expect of the store after this import."""
    notes = []
    if db.execute("SELECT count(*) FROM imports WHERE source = ?", [source]).fetchone()[0] > 1:
        query = f"SELECT count(*) FROM parts WHERE {OF_SOURCE} AND stamp < ? AND axis = {Axis.UNDATED:d}"
        if earlier := db.execute(query, (source, stamp)).fetchone()[0]:
            notes.append(
                f"Undated rows of an earlier import of this source that this file lacks stay stored ({earlier:,}). "
                "If this file corrects them, import it with --replace."
            )
    if set(parts.fields) <= set(OWN_FIELDS) and (parts.reach == Reach.SHARED).all():
        query = f"""SELECT count(*) FROM parts label WHERE {OF_SOURCE} AND stamp = ? AND NOT EXISTS (
            SELECT 1 FROM parts WHERE patient = label.patient AND reach = {Reach.OWN:d} AND label.eye IN (0, eye)
            AND (label.axis = {Axis.UNDATED:d} OR (axis = label.axis AND visit = label.visit)))"""
        if waiting := db.execute(query, (source, stamp)).fetchone()[0]:
            notes.append(
                f"Some rows ({waiting:,}) fit no examination by patient, eye and visit, and count once one arrives. "
                "If it is stored already, compare the ids' leading zeros, or leave `date` or `eye` unmapped."
            )
    return notes
