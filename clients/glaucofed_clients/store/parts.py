"""Rows on their way into the store, as columns, and the statement that writes them."""

import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np

from glaucofed_clients.records import IMAGES, LABELS
from glaucofed_common.messages import Array

EYES = (None, "right", "left")  # by their code in the store
SEXES = ("female", "male")
OWN_FIELDS = ("day", *LABELS, "sex", *IMAGES)  # every other field is a biomarker
KEY = ("patient", "eye", "axis", "visit")  # names an examination
CHUNK = 2_000

# Sources are known by a keyed hash of their name, which is never negative.
SITE, DEVICES, DERIVED, CLINIC = -1, -2, -3, -4


class Axis(IntEnum):
    """What `visit` counts."""

    UNDATED = 0  # a hash of the row's content
    DATE = 1  # days since 1970
    INTERVAL = 2  # days since the eye's first visit
    NUMBER = 3  # the visit's number


class Reach(IntEnum):
    """Which examinations a part speaks of."""

    OWN = 0  # it is one
    SHARED = 1  # all of the patient's that fit its eye and visit, as far as it has them: a label, or a blood pressure
    ATTACHED = 2  # the one with its key, for as long as there is one


@dataclass(frozen=True)
class Parts:
    """Every array is (rows,)."""

    clinic_ids: Sequence[str]
    devices: Sequence[str]  # "" where unknown
    patient: Array  # a position in `clinic_ids`
    device: Array  # a position in `devices`
    eye: Array
    axis: Array
    visit: Array
    reach: Array
    fields: dict[str, Array]  # floats with NaN for a gap; images' names with None for a gap
    layouts: Sequence[str] = ()  # beside `devices`, to keep apart what one device says in different sets of fields

    def __len__(self) -> int:
        return len(self.patient)

    def take(self, rows: Array) -> Self:
        keys = {name: getattr(self, name)[rows] for name in ("device", "reach", *KEY)}
        return replace(self, **keys, fields={name: column[rows] for name, column in self.fields.items()})


def present(column: Array) -> Array:
    """Where a field has a value."""
    return np.asarray(column.astype(bool) if column.dtype == object else ~np.isnan(column))


def column_name(field: str) -> str:
    return field if field in OWN_FIELDS else f'"v_{field}"'


def upsert(db: sqlite3.Connection, keys: Mapping[str, Array], fields: Mapping[str, Array], *, clear: bool) -> None:
    """Write rows of `parts`. `keys` holds KEY, origin, reach and stamp.

    With `clear`, a gap removes what the same origin said before. Without, the value with the later stamp stays.
    """
    columns = [column_name(field) for field in fields]
    later = "iif(excluded.stamp >= stamp, coalesce(excluded.{0}, {0}), coalesce({0}, excluded.{0}))"
    changes = [f"{column} = " + ("excluded.{0}" if clear else later).format(column) for column in columns]
    changes += ["stamp = max(stamp, excluded.stamp)", "reach = min(reach, excluded.reach)"]
    # Binding takes most of the time, so a key that is the same in all rows is written into the statement.
    fixed = {
        name: int(key[0]) for name, key in keys.items() if name != "patient" and len(key) and (key == key[0]).all()
    }
    bound = {name: key for name, key in keys.items() if name not in fixed} | dict(
        zip(columns, fields.values(), strict=True)
    )
    statement = (
        f"INSERT INTO parts ({', '.join([*fixed, *bound])}) VALUES {{}} "
        f"ON CONFLICT ({', '.join(KEY)}, origin) DO UPDATE SET {', '.join(changes)}"
    )
    row = f"({', '.join([*map(str, fixed.values()), *'?' * len(bound)])})"
    order = np.argsort(keys["patient"], kind="stable")  # the index then grows at its end
    insert(db, statement, row, list(bound.values()), order)


def insert(db: sqlite3.Connection, statement: str, row: str, columns: Sequence[Array], order: Array) -> None:
    """Run `statement` on the rows of `columns` in `order`, with many a `row` for its `{}`: that halves the time."""
    width = len(columns)
    many = max(1, min(100, 10_000 // width))
    batch, size = statement.format(", ".join([row] * many)), many * width
    for start in range(0, len(order), CHUNK):
        chosen = order[start : start + CHUNK]
        cells: list[object] = [None] * (len(chosen) * width)  # row after row
        for place, column in enumerate(columns):
            cells[place::width] = column[chosen].tolist()
        whole = len(cells) // size * size
        if whole:
            db.executemany(batch, (cells[at : at + size] for at in range(0, whole, size)))
        db.executemany(statement.format(row), (cells[at : at + width] for at in range(whole, len(cells), width)))
