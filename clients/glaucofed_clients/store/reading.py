"""Queries that give examinations."""

import json
import sqlite3
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from glaucofed_clients.records import IMAGES
from glaucofed_clients.store import patients
from glaucofed_clients.store.identities import Identities, pseudonym_number, pseudonym_text
from glaucofed_clients.store.merge import Merged, exam_frame, merge, pick
from glaucofed_clients.store.parts import KEY, OWN_FIELDS, column_name

_INTEGERS = ("id", *KEY, "origin", "reach", "stamp")


def stored_biomarkers(db: sqlite3.Connection) -> list[str]:
    return sorted(row[1][2:] for row in db.execute("PRAGMA table_info(parts)") if row[1].startswith("v_"))


def merged(
    db: sqlite3.Connection, identities: Identities, patient: str | Sequence[str] | None = None, most: int | None = None
) -> Merged:
    """All examinations, some patients', or those of a random sample of patients with about `most` parts in all."""
    chosen, arguments = _choice(db, patient, most)
    biomarkers = stored_biomarkers(db)
    fields = [*OWN_FIELDS, *biomarkers]
    layout = [(name, "i8") for name in _INTEGERS] + [(name, "O" if name in IMAGES else "f8") for name in fields]
    query = f"SELECT {', '.join([*_INTEGERS, *map(column_name, fields)])} FROM parts WHERE patient {chosen}"
    rows = np.fromiter(db.execute(query, arguments), [(f"f{place}", kind) for place, (_, kind) in enumerate(layout)])
    parts = {name: rows[f"f{place}"] for place, (name, _) in enumerate(layout)}

    numbers, draws = patients.draws(db, identities, pd.unique(parts["patient"]))
    parts["own_draw"], parts["draw"] = draws[np.searchsorted(numbers, parts["patient"])].T

    origins = pd.Series(dict(db.execute("SELECT id, nullif(device, '') FROM origins")), dtype=object)
    parts["device"] = origins.loc[parts["origin"]].to_numpy()
    return merge(parts, ["device", *fields], biomarkers)


def _choice(db: sqlite3.Connection, patient: str | Sequence[str] | None, most: int | None) -> tuple[str, list[object]]:
    """A condition on the pseudonym, and its arguments."""
    if patient is not None:
        numbers = [pseudonym_number(one) for one in ([patient] if isinstance(patient, str) else patient)]
        return patients.AMONG, [json.dumps(numbers)]
    last = most and db.execute("SELECT patient FROM parts ORDER BY patient LIMIT 1 OFFSET ?", [most]).fetchone()
    return ("<= ?", list(last)) if last else ("NOT NULL", [])


def changed(db: sqlite3.Connection, since: int, revision: int) -> list[str] | None:
    logged = db.execute("SELECT patients FROM changes WHERE revision > ?", [since]).fetchall()
    if len(logged) != revision - since:
        return None
    numbers = np.unique(np.frombuffer(b"".join(patients for (patients,) in logged), "<i8"))
    return [pseudonym_text(number) for number in numbers.tolist()]


def exams(found: Merged, images: Path) -> pd.DataFrame:
    columns = {name: found.parts[name][found.heads] for name in ("id", "draw", *KEY)}
    columns |= {field: pick(found.parts[field], rows) for field, rows in found.winners.items()}
    place, numbers = pd.factorize(columns["patient"])
    pseudonyms = np.array([pseudonym_text(number) for number in numbers.tolist()], dtype=object)[place]
    return exam_frame(columns, pseudonyms, _held(found), images)


def devices(found: Merged) -> pd.DataFrame:
    names = {field: pick(found.parts["device"], found.winners[field]) for field in (*IMAGES, *_held(found))}
    return pd.DataFrame(names, dtype=object).assign(exam=found.parts["id"][found.heads])


def _held(found: Merged) -> list[str]:
    return [
        field for field, rows in found.winners.items() if field not in ("device", *OWN_FIELDS) and (rows >= 0).any()
    ]
