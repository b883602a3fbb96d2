"""What only the site's key may tell of a patient: the clinic's id, and the draws.

A bare draw would let someone without the key test guesses of an id. Patients are sealed a page at a time, which is
far faster than a seal for each.
"""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from cryptography.exceptions import InvalidTag

from glaucofed_clients.store.identities import Identities
from glaucofed_clients.store.parts import Parts, insert
from glaucofed_common.errors import Failure
from glaucofed_common.messages import Array

PAGE = 256  # patients at most. A patient's `place` is their page's number times this, plus their slot in it
AMONG = "IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class Page:
    draws: Array  # (slots, 2) int64: a patient's own draw, and the one that decides their split
    clinic_ids: bytes  # a JSON list, which most readers need not parse

    def seal(self, identities: Identities) -> bytes:
        return identities.seal(len(self.draws).to_bytes(2) + self.draws.astype("<i8").tobytes() + self.clinic_ids)

    @classmethod
    def unseal(cls, identities: Identities, sealed: bytes) -> Self:
        try:
            content = identities.unseal(sealed)
        except InvalidTag:
            raise Failure("the patients' ids in the site's store are damaged; restore it from a backup") from None
        end = 2 + 16 * int.from_bytes(content[:2])
        return cls(np.frombuffer(content[2:end], "<i8").reshape(-1, 2), content[end:])


def add(db: sqlite3.Connection, identities: Identities, parts: Parts, moved: Mapping[int, int] | None = None) -> Array:
    """Add those that are new. Gives the pseudonym of each of `parts.clinic_ids`, as a number.

    `moved` holds, by pseudonym, the draws of those who take another patient's.
    """
    own = identities.draws(parts.clinic_ids)
    numbers = identities.numbers_of(own)
    used = np.flatnonzero(np.bincount(parts.patient, minlength=len(numbers)))
    used = used[np.argsort(numbers[used])]  # in the file's order, a patient's place could give their id away
    new = used[np.diff(numbers[used], prepend=-1) != 0]
    if next_page := db.execute("SELECT coalesce(max(id) + 1, 0) FROM pages").fetchone()[0]:
        new = new[~np.isin(numbers[new], _places(db, numbers[new])[0])]
    draws = np.column_stack([own[new], own[new]])
    if moved:
        draws[np.searchsorted(numbers[new], list(moved)), 1] = list(moved.values())
    ids = np.array(parts.clinic_ids, dtype=object)[new]
    for number, start in enumerate(range(0, len(new), PAGE), next_page):
        page = Page(draws[start : start + PAGE], json.dumps(ids[start : start + PAGE].tolist()).encode())
        db.execute("INSERT INTO pages VALUES (?, ?)", (number, page.seal(identities)))
    slots = np.arange(len(new))
    insert(db, "INSERT INTO patients VALUES {}", "(?, ?)", [numbers[new], next_page * PAGE + slots], slots)
    return numbers


def draws(db: sqlite3.Connection, identities: Identities, numbers: Array) -> tuple[Array, Array]:
    """Of these pseudonyms those that are stored, in order, and their (patients, 2) draws as in `Page`."""
    stored, places = _places(db, numbers)
    wanted, page_of = np.unique(places // PAGE, return_inverse=True)
    pages = [page.draws for page in _pages(db, identities, wanted.tolist())]
    starts = np.cumsum([0, *map(len, pages)])
    return stored, np.concatenate([np.empty((0, 2), np.int64), *pages])[starts[page_of] + places % PAGE]


def clinic_ids(db: sqlite3.Connection, identities: Identities, numbers: Array) -> dict[int, str]:
    """By pseudonym, of those that are stored."""
    stored, places = _places(db, numbers)
    wanted, page_of = np.unique(places // PAGE, return_inverse=True)
    pages = [json.loads(page.clinic_ids) for page in _pages(db, identities, wanted.tolist())]
    found = zip(stored.tolist(), page_of.tolist(), (places % PAGE).tolist(), strict=True)
    return {number: pages[page][slot] for number, page, slot in found}


def remove(db: sqlite3.Connection, identities: Identities, numbers: Array) -> None:
    """Their pages are sealed again with their slots empty."""
    stored, places = _places(db, numbers)
    places = np.sort(places)
    wanted, starts = np.unique(places // PAGE, return_index=True)
    pages = _pages(db, identities, wanted.tolist())
    for number, page, slots in zip(wanted.tolist(), pages, np.split(places % PAGE, starts)[1:], strict=True):
        kept, ids = page.draws.copy(), np.array(json.loads(page.clinic_ids), dtype=object)
        kept[slots], ids[slots] = 0, None
        sealed = Page(kept, json.dumps(ids.tolist()).encode()).seal(identities)
        db.execute("UPDATE pages SET sealed = ? WHERE id = ?", (sealed, number))
    db.execute(f"DELETE FROM patients WHERE id {AMONG}", [json.dumps(stored.tolist())])


def remove_unused(db: sqlite3.Connection, identities: Identities) -> None:
    """Forget those of whom nothing is left, unless they must come back into another patient's split."""
    unused = db.execute("SELECT id FROM patients WHERE NOT EXISTS (SELECT 1 FROM parts WHERE patient = patients.id)")
    numbers, found = draws(db, identities, np.array([number for (number,) in unused], dtype=np.int64))
    remove(db, identities, numbers[found[:, 0] == found[:, 1]])


def _places(db: sqlite3.Connection, numbers: Array) -> Array:
    """(2, patients): the pseudonyms that are stored, in order, and their places."""
    rows = db.execute(f"SELECT id, place FROM patients WHERE id {AMONG} ORDER BY id", [json.dumps(numbers.tolist())])
    return np.fromiter(rows, [("id", "i8"), ("place", "i8")]).view(np.int64).reshape(-1, 2).T


def _pages(db: sqlite3.Connection, identities: Identities, numbers: Sequence[int]) -> list[Page]:
    rows = db.execute(f"SELECT sealed FROM pages WHERE id {AMONG} ORDER BY id", [json.dumps(numbers)])
    return [Page.unseal(identities, sealed) for (sealed,) in rows]
