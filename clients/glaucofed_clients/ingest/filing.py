"""Which examination each row belongs to."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glaucofed_clients.checks.duplicates import LEAST_VALUES, all_differ
from glaucofed_clients.checks.findings import Finding, some_rows
from glaucofed_clients.checks.values import SetAside
from glaucofed_clients.ingest.rows import Rows
from glaucofed_clients.ingest.screening import PLACING
from glaucofed_clients.ingest.source import Source
from glaucofed_clients.records import IMAGES, LABELS, VIEWS
from glaucofed_clients.store.identities import ANONYMOUS
from glaucofed_clients.store.parts import OWN_FIELDS, Axis, Parts, Reach, present
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.messages import Array


@dataclass(frozen=True)
class Filed:
    parts: Parts  # one per row
    content: Array  # (rows,) a hash of each row's images, or else of its biomarkers


def file_rows(rows: Rows, source: Source, known: Mapping[str, Biomarker]) -> Filed:
    count = len(rows)
    fields = {name: column for name, column in rows.fields.items() if name in known or name in OWN_FIELDS}
    measures = {name: column for name, column in fields.items() if name in known}
    images = {name: column for name, column in fields.items() if name in VIEWS}
    content = np.where(_filled(images, count) > 0, _hash(images, count), _hash(measures, count))
    eye = np.nan_to_num(rows.get("eye")).astype(np.int8)

    date, number, interval = (rows.get(role) for role in ("date", "visit", "interval"))
    axis = np.select([present(date), present(number), present(interval)], [Axis.DATE, Axis.NUMBER, Axis.INTERVAL], 0)
    visit = np.select([present(date), present(number), present(interval)], [date, number, interval.round()])
    visit = visit.astype(np.int64)
    if "interval" in rows.fields:
        fields["day"] = interval

    ids, patient = list(rows.texts.get("patient", [])), np.nan_to_num(rows.get("patient"), nan=-1).astype(np.int64)
    if (unnamed := patient < 0).any():  # each is a patient, but for copies that are too alike for chance
        labelled = content ^ _hash({name: fields[name] for name in LABELS if name in fields}, count)
        alike = (_filled(measures, count) >= LEAST_VALUES) | (_filled(images, count) > 0)
        stand_ins = np.where(alike, content, labelled + _occurrence([labelled]))
        if source.wide:  # both eyes of a row are one person's
            stand_ins = pd.Series(stand_ins).groupby(rows.row).transform("sum").to_numpy()
        place, distinct = pd.factorize(stand_ins[unnamed])
        patient[unnamed] = len(ids) + place
        ids += [f"{ANONYMOUS}{one}" for one in distinct.tolist()]
    if (undated := axis == Axis.UNDATED).any():
        visit = np.where(undated, content + _occurrence([patient, eye, axis, content]), visit)

    ocular = {
        name: column for name, column in fields.items() if name in IMAGES or (name in known and known[name].ocular)
    }
    shared = np.full(count, not ocular) | ((eye == 0) & ~undated & (_filled(ocular, count) == 0))
    devices = [*rows.texts.get("device", []), source.device or ""]
    device = np.nan_to_num(rows.get("device"), nan=len(devices) - 1).astype(np.int32)
    reach = np.where(shared, Reach.SHARED, Reach.OWN).astype(np.int8)
    return Filed(Parts(ids, devices, patient, device, eye, axis.astype(np.int8), visit, reach, fields), content)


def storable(rows: Rows, parts: Parts) -> Array:
    """(rows,) whether a row can be filed, and says anything. The others are added to `rows.aside`."""
    keep = np.ones(len(rows), dtype=bool)
    listed = ~keep
    for one in rows.aside:
        keep[one.places] &= one.field not in PLACING
        listed[one.places] = True
    said = {name: column for name, column in parts.fields.items() if name != "day"}
    empty = _filled(said, len(rows)) == 0
    keep &= ~(empty & listed)
    faults = {"it holds no value that could be used": empty}
    if rows.texts.get("patient") and not rows.table.files:
        faults["it has no patient id, where other rows do"] = np.isnan(rows.fields["patient"])
    for reason, faulty in faults.items():
        if len(places := np.flatnonzero(faulty & keep)):
            rows.aside.append(SetAside("row", places, np.full(len(places), ""), reason, impossible=False))
            keep[places] = False
    return keep


def identity_findings(rows: Rows, source: Source) -> list[Finding]:
    unnamed = np.isnan(rows.get("patient"))
    patient = source.columns.get("patient")
    by_file = (
        patient
        and not patient.pattern
        and any(patient.column == source.columns[role].column for role in IMAGES if role in source.columns)
    )
    if by_file or unnamed.all() or (unnamed.any() and rows.table.files):
        message = (
            "There are no patient ids, so each row counts as a patient. One person's eyes and visits can then fall on "
            "both sides of a split, which flatters a model. Map `patient` if the ids can be had."
        )
    elif unnamed.any():
        message = f"There is no patient id in {some_rows((rows.row[unnamed] + 1).tolist())}. They are left out."
    else:
        return []
    return [Finding("no_patient_id", "patient", message)]


def _filled(fields: Mapping[str, Array], count: int) -> Array:
    return np.asarray(sum(map(present, fields.values()), np.zeros(count, dtype=np.int16)))


def _occurrence(keys: list[Array]) -> Array:
    """How many earlier rows have the same keys."""
    if all_differ(keys[0]):
        return np.zeros(len(keys[0]), dtype=np.int64)
    return np.asarray(pd.Series(keys[0]).groupby(keys, sort=False).cumcount())


def _hash(fields: Mapping[str, Array], count: int) -> Array:
    """(rows,) 62 bits that depend neither on the order of the columns nor on their gaps. Stores rely on it to stay."""
    total = np.zeros(count, dtype=np.uint64)
    for name, column in fields.items():
        if column.dtype == object:
            bits = np.array([int(image[:16], 16) if image else 0 for image in column], dtype=np.uint64)
        else:  # single precision, so that the last digits of a spreadsheet do not count
            bits = (column + 0.0).astype(np.float32).view(np.uint32).astype(np.uint64)
        bits ^= np.uint64(int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()))
        total += _scramble(bits) * present(column)
    return (total >> np.uint64(2)).astype(np.int64)


def _scramble(bits: Array) -> Array:
    for factor in 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53:
        bits = (bits ^ (bits >> np.uint64(33))) * np.uint64(factor)
    return np.asarray(bits ^ (bits >> np.uint64(33)))
