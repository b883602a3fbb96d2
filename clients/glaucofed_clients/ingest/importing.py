"""Importing a file into a site: all of it or nothing."""

import dataclasses
import hashlib
import sqlite3
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from glaucofed_clients.checks.findings import Finding
from glaucofed_clients.checks.values import Reliability
from glaucofed_clients.images import Picture
from glaucofed_clients.ingest import filing, repeats, screening, storing
from glaucofed_clients.ingest.opening import Opened, explain_draft, open_input
from glaucofed_clients.ingest.photos import Progress
from glaucofed_clients.ingest.report import MOST_LISTED, ImportReport
from glaucofed_clients.ingest.rows import read_rows
from glaucofed_clients.ingest.source import Source
from glaucofed_clients.ingest.survey import survey
from glaucofed_clients.site import Site
from glaucofed_clients.store import Store, patients, writing
from glaucofed_clients.store.parts import SITE, Parts
from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A file that is read and checked, and of which nothing is stored yet."""

    source: Source
    name: str
    digest: str  # of the table; empty for documents, which add to a visit and never clear a field
    parts: Parts
    numbers: Array  # (parts,) the row of each, from 1
    copies: list[Array]
    pictures: Mapping[str, Picture]
    report: ImportReport  # as far as the file alone tells


def import_file(
    site: Site,
    path: Path,
    data: Path | None = None,
    *,
    dry_run: bool = False,
    replace: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    """Import a source file, a bare table, a document, or a folder of documents.

    `replace` first removes what the source stored before. `progress` is told of each image.
    """
    store = site.store
    with tempfile.TemporaryDirectory(dir=site.cache, prefix="import-") as staging:
        ready = _prepare(site, Path(path), data and Path(data), Path(staging), progress)
        with store.transaction() as db:
            before = _count(db)
            findings, notes = _write(store, db, ready, replace=replace)
            added = _count(db) - before
            if dry_run:
                db.rollback()
            else:
                storing.move_images(store, ready.pictures, Path(staging))
    if not dry_run and (replace or ready.pictures):
        store.sweep_images()
    notes = ready.report.notes + notes
    return dataclasses.replace(ready.report, rows_added=added, findings=findings, notes=notes, dry_run=dry_run)


def _prepare(site: Site, path: Path, data: Path | None, staging: Path, progress: Progress | None) -> Prepared:
    opened = open_input(path, data, site.store.biomarkers(), site.folder / "sources")
    source, known, table = opened.source, opened.known, opened.table
    try:
        rows = read_rows(table, source, opened.where, known, opened.data)
    except InputError as error:
        raise InputError(f"{error}\n{explain_draft(opened)}" if opened.draft else str(error)) from None
    findings = screening.check_conventions(rows, known, source.device, site.store.identities.draws)
    screening.check_values(rows, known, source.reliability or site.section("reliability", Reliability))
    pictures = screening.check_images(rows, staging, progress)
    filed = filing.file_rows(rows, source, known)
    keep = filing.storable(rows, filed.parts)
    refused, refused_count = screening.list_refused(rows)
    findings += screening.impossible_findings(rows) + filing.identity_findings(rows, source)
    parts, numbers = filed.parts if keep.all() else filed.parts.take(keep), rows.row[keep] + 1
    copies = repeats.find_copies(filed, keep, known)
    findings += repeats.merge_repeats(parts, numbers)
    understood: dict[str, list[str]] = {}
    for (name, _), title in rows.titles.items():
        understood.setdefault(name, []).append(title)
    report = ImportReport(
        rows_read=len(table),
        rows_stored=int(np.count_nonzero(np.diff(numbers, prepend=0))),
        rows_added=0,
        refused=(opened.unread + refused)[:MOST_LISTED],
        refused_count=len(opened.unread) + refused_count,
        findings=findings,
        understood={name: " and ".join(dict.fromkeys(titles)) for name, titles in understood.items()},
        ignored=opened.ignored,
        notes=opened.notes,
        source_file=opened.draft,
    )
    return Prepared(
        source, source.name or path.resolve().stem, _digest(opened), parts, numbers, copies, pictures, report
    )


def _digest(opened: Opened) -> str:
    if opened.table.files:
        return ""
    with opened.table.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() + (opened.table.sheet or "")


def _count(db: sqlite3.Connection) -> int:
    query = "SELECT count(*) FROM parts WHERE origin IN (SELECT id FROM origins WHERE layout = '')"
    return int(db.execute(query).fetchone()[0])


def _write(store: Store, db: sqlite3.Connection, ready: Prepared, *, replace: bool) -> tuple[list[Finding], list[str]]:
    identities, parts = store.identities, ready.parts
    if replace and not len(parts):
        raise InputError(f"{ready.name}: no row could be stored, so --replace would only delete; nothing was changed")
    source = int(identities.numbers([ready.name])[0])  # a file's name may be a patient's
    stamp = storing.next_stamp(db)
    notes = []
    if replace and not storing.clear_source(db, source):
        notes.append(f"--replace found nothing stored under '{ready.name}'. To replace another source, set its `name`.")
    if ready.digest:
        storing.supersede(db, source, ready.digest, stamp, bare=ready.report.source_file is not None)
    writing.declare(db, ready.source.declared())
    draws, duplicates = repeats.share_splits(db, identities, parts, ready.copies, ready.numbers)
    numbers = patients.add(db, identities, parts, draws)
    writing.add_pictures(db, ready.pictures.values())
    for piece in storing.by_device(parts, ready.source):
        writing.add_parts(db, piece, numbers, source, np.full(len(piece), stamp), clear=bool(ready.digest))
    if replace:
        patients.remove_unused(db, identities)
    overall = survey(store, db)
    findings = ready.report.findings + duplicates
    writing.set_findings(db, source, findings)
    writing.set_findings(db, SITE, overall)
    return findings + overall, notes + storing.loose_ends(db, source, stamp, parts)
