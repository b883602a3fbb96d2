"""A source's rows as examinations, without a site: what `predict` scores."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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
from glaucofed_clients.store.parts import KEY
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array


@contextmanager
def read_exams(source: Path, data: Path | None = None, *, labels: bool = False) -> Iterator[pd.DataFrame]:
    """A frame like `Store.exams`, with one row per input row (per eye, of a wide table).

    `patient` is the clinic's own id, `row` counts from 1, and `note` says what was set aside. The images' paths
    hold while the context is open. Labels are read only if asked for. In `attrs`, "biomarkers" describes the
    columns, "ignored" names the unused ones, and "files" has the file of each `row` where these are documents.
    """
    opened = open_input(source, data, CATALOGUE, without=() if labels else LABELS)
    if opened.unread:
        raise InputError("\n".join(one.reason for one in opened.unread[:10]))
    rows = read_rows(opened.table, opened.source, opened.where, opened.known, opened.data)
    findings = check_conventions(rows, opened.known, opened.source.device, None)
    check_values(rows, opened.known, opened.source.reliability or Reliability())
    with tempfile.TemporaryDirectory(prefix="glaucofed-") as folder:
        check_images(rows, Path(folder), None)
        yield _frame(opened, rows, _notes(rows, findings), Path(folder))


def _notes(rows: Rows, findings: list[Finding]) -> Array:
    notes = np.full(len(rows), "".join(f"; {finding.message}" for finding in findings), dtype=object)
    for one in rows.aside:
        notes[one.places] += f"; {one.field} set aside: {one.reason}"
    return np.array([note.removeprefix("; ") for note in notes], dtype=object)


def _frame(opened: Opened, rows: Rows, notes: Array, images: Path) -> pd.DataFrame:
    parts = file_rows(rows, opened.source, opened.known).parts
    order = np.lexsort([getattr(parts, name) for name in reversed(KEY)])
    parts = parts.take(order)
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
