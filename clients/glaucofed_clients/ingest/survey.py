"""The findings about a site's data as a whole, which may have come from several files."""

import sqlite3

import pandas as pd

from glaucofed_clients.checks.findings import Finding
from glaucofed_clients.checks.leaks import leak_findings
from glaucofed_clients.checks.shortcuts import shift_findings, shortcut_findings
from glaucofed_clients.ingest.screening import SAMPLE
from glaucofed_clients.records import FIXED_COLUMNS, LABELS
from glaucofed_clients.store import Store, reading
from glaucofed_common import splits


def survey(store: Store, db: sqlite3.Connection) -> list[Finding]:
    """Test patients are not looked at. Of a large store, a random sample of patients is."""
    merged = reading.merged(db, store.identities, most=SAMPLE)
    exams = reading.exams(merged, store.images)
    exams = exams[splits.parts(exams["draw"]) != splits.TEST]
    known = store.biomarkers()
    names = [name for name in exams if name not in FIXED_COLUMNS and known[name].category != "quality"]
    pictures = pd.read_sql("SELECT * FROM images", db, index_col="name").astype(float)
    pictures.index = [f"{store.images}/{name}" for name in pictures.index]
    measured = exams[exams[names].notna().any(axis=1)]
    findings: dict[tuple[str, str], Finding] = {}
    for label in (label for label in LABELS if exams[label].nunique() == 2):
        for finding in leak_findings(measured, names, label) + shortcut_findings(exams, pictures, label):
            findings.setdefault((finding.kind, finding.field), finding)
    ocular = [name for name in names if known[name].ocular]
    return [*findings.values(), *shift_findings(exams, reading.devices(merged).loc[exams.index], ocular)]
