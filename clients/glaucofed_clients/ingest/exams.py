"""A source's rows as examinations, without a site: what `predict` scores."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from glaucofed_clients.checks.findings import Finding
from glaucofed_clients.checks.values import Reliability
from glaucofed_clients.ingest.filing import file_rows
from glaucofed_clients.ingest.opening import Opened, open_input
from glaucofed_clients.ingest.rows import Rows, read_rows
from glaucofed_clients.ingest.screening import check_conventions, check_images, check_values
from glaucofed_clients.records import LABELS
from glaucofed_clients.store.identities import ANONYMOUS, Identities
from glaucofed_clients.store.merge import exam_frame
from glaucofed_clients.store.parts import KEY, Axis, Parts, Reach, present
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.messages import Array


@contextmanager
def read_exams(source: Path, data: Path | None = None, *, labels: bool = False) -> Iterator[pd.DataFrame]:
    """A frame like `Store.exams`, with one row per input row (per eye, of a wide table) or unread document.

    `patient` is the clinic's own id, `row` counts from 1, and `note` says what was set aside. The images' paths
    hold while the context is open. Labels are read only if asked for. In `attrs`, "biomarkers" describes the
    columns, "ignored" names the unused ones, and "files" has the file of each `row` where these are documents.
    """
    opened = open_input(source, data, CATALOGUE, without=() if labels else LABELS)
    if opened.unread:
        opened = replace(opened, table=opened.table.with_blank_rows([Path(one.file) for one in opened.unread]))
    rows = read_rows(opened.table, opened.source, opened.where, opened.known, opened.data)
    findings = check_conventions(rows, opened.known, opened.source.device, None)
    check_values(rows, opened.known, opened.source.reliability or Reliability())
    with tempfile.TemporaryDirectory(prefix="glaucofed-") as folder:
        check_images(rows, Path(folder), None)
        notes = _notes(rows, findings)
        notes[len(notes) - len(opened.unread) :] = [one.reason for one in opened.unread]
        yield _frame(opened, rows, notes, Path(folder))


def _notes(rows: Rows, findings: list[Finding]) -> Array:
    notes = np.full(len(rows), "".join(f"; {finding.message}" for finding in findings), dtype=object)
    for one in rows.aside:
        notes[one.places] += f"; {one.field} set aside: {one.reason}"
    return np.array([note.removeprefix("; ") for note in notes], dtype=object)


def _whole_visits(parts: Parts) -> Parts:
    """Fill a row's gaps from the other rows of its visit, as the store would: FHIR has a row for each value."""
    visit = pd.DataFrame({"patient": parts.patient, "axis": parts.axis, "visit": parts.visit})
    visit = visit.groupby(list(visit), sort=False).ngroup().to_numpy()
    dated, fields = parts.axis != Axis.UNDATED, dict(parts.fields)
    for groups, givers in (
        (visit * 3 + parts.eye, dated),
        (visit, dated & (parts.reach == Reach.SHARED) & (parts.eye == 0)),
    ):
        for name, column in fields.items():
            last, given = np.full(3 * len(parts), -1), np.flatnonzero(givers & present(column))
            last[groups[given]] = given
            fields[name] = np.where(present(column) | (last[groups] < 0), column, column[last[groups]])
    return replace(parts, fields=fields)


def _frame(opened: Opened, rows: Rows, notes: Array, images: Path) -> pd.DataFrame:
    parts = file_rows(rows, opened.source, opened.known).parts
    order = np.lexsort([getattr(parts, name) for name in reversed(KEY)])
    parts = _whole_visits(parts.take(order))
    ids = np.array([None if one.startswith(ANONYMOUS) else one for one in parts.clinic_ids], dtype=object)
    columns = {name: getattr(parts, name) for name in KEY} | dict(parts.fields)
    columns["id"] = order + 1
    columns["draw"] = Identities(b"", "").draws(parts.clinic_ids)[parts.patient]
    columns["device"] = np.array([device or None for device in parts.devices], dtype=object)[parts.device]
    biomarkers = sorted(name for name in parts.fields if name in opened.known)
    frame = exam_frame(columns, ids[parts.patient], biomarkers, images)
    # Without ids the number is a row's only key, so it must be the one that a spreadsheet or pandas gives.
    numbers = rows.row if rows.texts.get("patient") else opened.table.positions[rows.row]
    frame = frame.assign(row=numbers[order] + 1, note=notes[order])
    frame.attrs["ignored"] = opened.ignored
    frame.attrs["files"] = [os.path.relpath(file, opened.data) for file in opened.table.files]
    frame.attrs["biomarkers"] = {name: opened.known[name] for name in biomarkers}
    return frame
