"""What a file holds twice: one visit in several rows, copied rows, and the same image."""

import sqlite3
from collections.abc import Mapping

import numpy as np
import pandas as pd

from glaucofed_clients.checks.duplicates import LEAST_VALUES, Kinship, all_differ, copied_rows
from glaucofed_clients.checks.findings import Finding, some_rows
from glaucofed_clients.ingest.filing import Filed
from glaucofed_clients.records import IMAGES, LABELS, VIEWS
from glaucofed_clients.store import patients
from glaucofed_clients.store.identities import Identities
from glaucofed_clients.store.parts import KEY, OWN_FIELDS, Axis, Parts, Reach, present
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.messages import Array


def merge_repeats(parts: Parts, numbers: Array) -> list[Finding]:
    """Make rows of one visit agree, in place: per field the last value holds. `numbers` are the rows' for people."""
    general = (parts.reach == Reach.SHARED) & (parts.axis == Axis.UNDATED) & set(parts.fields).issubset(OWN_FIELDS)
    visit = np.where(general, 0, parts.visit)  # labels for the same eye are of one visit
    if all_differ((parts.patient << 32) + visit * 3 + parts.eye):
        return []
    keys = pd.DataFrame({name: getattr(parts, name) for name in (*KEY, "device")} | {"visit": visit})
    repeated = np.flatnonzero(keys.duplicated(keep=False))
    if not len(repeated):
        return []
    visits = keys.iloc[repeated].groupby(list(keys), sort=False).ngroup().to_numpy()
    twice, contested = np.zeros((2, len(repeated)), dtype=bool)
    for name, column in parts.fields.items():
        values = pd.Series(column[repeated], dtype=column.dtype).groupby(visits)
        merged = values.transform("last").to_numpy(copy=True)
        if name in LABELS:
            disagree = (values.transform("nunique") > 1).to_numpy()
            merged[disagree], contested = np.nan, contested | disagree
        elif name not in ("age", "sex", "day"):
            twice |= (values.transform("count") > 1).to_numpy()
        parts.fields[name] = column.copy()
        parts.fields[name][repeated] = np.where(pd.isna(merged), None if name in IMAGES else np.nan, merged)
    findings = []
    if twice.any():
        rows = some_rows(numbers[repeated[twice]].tolist())
        advice = "" if parts.eye.any() else " If these are the two eyes, map `eye` and import again."
        message = f"A visit of one eye is given more than once ({rows}). The last value holds.{advice}"
        findings.append(Finding("duplicate", "visit", message))
    if contested.any():
        rows = some_rows(numbers[repeated[contested]].tolist())
        findings.append(Finding("duplicate", "label", f"Labels of one visit disagree ({rows}), and are left out."))
    return findings


def find_copies(filed: Filed, keep: Array, known: Mapping[str, Biomarker]) -> list[Array]:
    """Groups of kept rows with the same measurements, as places among the kept."""
    parts = filed.parts
    if any(role in parts.fields for role in IMAGES):
        return []  # their images tell
    content = (filed.content + parts.eye)[keep]
    if all_differ(content):
        return []
    values = [column if keep.all() else column[keep] for name, column in parts.fields.items() if name in known]
    copies = copied_rows(content, values, len(content) ** 2, LEAST_VALUES)
    # Far fewer pairs of rows are of one eye, so less agreement tells a copy there. Dated rows are visits, and pass.
    eye = np.where(parts.axis == Axis.UNDATED, parts.patient * 3 + parts.eye, -1 - np.arange(len(parts)))[keep]
    for rows in copies:
        eye[rows] = -1 - len(parts) - rows
    sizes = np.unique(eye, return_counts=True)[1]
    pairs = int((sizes * (sizes - 1) // 2).sum())
    return copies + (copied_rows(content + 3 * eye, values, pairs, 2) if pairs else [])


def share_splits(
    db: sqlite3.Connection, identities: Identities, parts: Parts, copies: list[Array], numbers: Array
) -> tuple[dict[int, int], list[Finding]]:
    """Give patients with the same image or the same row one draw. An image that would bridge two splits is taken out.

    `copies` are groups of rows, and `numbers` the rows' numbers for people. Gives the draws that change.
    """
    roles = [role for role in VIEWS if role in parts.fields]
    if not roles and not copies:
        return {}, []
    involved = np.unique(parts.patient if roles else parts.patient[np.concatenate(copies)])
    own_draws = np.zeros(len(parts.clinic_ids), dtype=np.int64)
    own_draws[involved] = identities.draws(parts.clinic_ids[place] for place in involved.tolist())
    pseudonyms = identities.numbers_of(own_draws)
    owner = pseudonyms[parts.patient]
    holders = {role: dict(db.execute(f"SELECT {role}, patient FROM parts WHERE {role} NOT NULL")) for role in roles}
    new = dict(zip(pseudonyms[involved].tolist(), own_draws[involved].tolist(), strict=True))
    others = [patient for held in holders.values() for patient in held.values()]
    stored, draws = patients.draws(db, identities, np.array([*new, *others], dtype=np.int64))
    kin = Kinship(dict(zip(stored.tolist(), draws[:, 1].tolist(), strict=True)), new)
    findings = [_join_copies(kin, parts, copies, owner, numbers)] if copies else []
    for role in roles:
        findings += _join_images(kin, parts, role, holders[role], owner, numbers)
    return kin.moved(), findings


def _join_copies(kin: Kinship, parts: Parts, copies: list[Array], owner: Array, numbers: Array) -> Finding:
    """`owner` is each row's pseudonym."""
    apart = [row for rows in copies for row in rows[1:] if not kin.join(owner[rows[0]], owner[row])]
    for name, column in parts.fields.items() if apart else ():
        parts.fields[name] = np.where(np.isin(np.arange(len(parts)), apart), np.nan, column)
    message = (
        f"{sum(len(rows) - 1 for rows in copies):,} rows repeat all the measurements of another "
        f"({some_rows(numbers[np.concatenate(copies)].tolist())}). Each shares a split with its original."
    )
    return Finding("duplicate", "row", message + _left_out(numbers[apart]))


def _join_images(
    kin: Kinship, parts: Parts, role: str, holders: dict[str, int], owner: Array, numbers: Array
) -> list[Finding]:
    """`holders` has the patient of each stored image."""
    names, repeats, foreign, apart = parts.fields[role], [], 0, []
    first_visits: dict[str, list[int]] = {}
    for row in np.flatnonzero(present(names)):
        holder, visit = holders.setdefault(names[row], owner[row]), [getattr(parts, key)[row] for key in KEY]
        if first_visits.setdefault(names[row], visit) != visit or holder != owner[row]:
            repeats.append(row)
            foreign += holder != owner[row]
            apart += [] if kin.join(holder, owner[row]) else [row]
    names[apart] = None
    message = (
        f"{len(repeats):,} images are identical to an earlier one ({some_rows(numbers[repeats].tolist())}), "
        f"{foreign:,} of them under another patient id. Patients who share an image share a split."
    )
    return [Finding("duplicate", role, message + _left_out(numbers[apart]))] if repeats else []


def _left_out(rows: Array) -> str:
    return f" Left out, since the patient is in another split already: {some_rows(rows.tolist())}." if len(rows) else ""
