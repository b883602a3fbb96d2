"""The checks of one file, which need no store: conventions, possible values and readable images."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from glaucofed_clients.checks.conventions import sign_findings, unit_findings
from glaucofed_clients.checks.findings import Finding, some_rows
from glaucofed_clients.checks.values import Reliability, SetAside, screen
from glaucofed_clients.images import Picture
from glaucofed_clients.ingest import photos
from glaucofed_clients.ingest.report import MOST_LISTED, Refused
from glaucofed_clients.ingest.rows import Rows
from glaucofed_clients.records import IMAGES
from glaucofed_clients.store.parts import present
from glaucofed_common import splits
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array

SAMPLE = 20_000  # rows are enough for a finding about a whole column
PLACING = ("eye", "date", "interval", "visit")  # without these a row cannot be filed


def check_conventions(
    rows: Rows, known: Mapping[str, Biomarker], device: str | None, draws: Callable[[list[str]], Array] | None
) -> list[Finding]:
    """Take out the columns with another sign or unit. Labels count only with `draws`, for training patients."""
    chosen = np.arange(0, len(rows), max(1, len(rows) // SAMPLE))
    sample = pd.DataFrame({name: column[chosen] for name, column in rows.fields.items() if name in known}, index=chosen)
    sample = sample.assign(label=np.nan, draw=chosen)
    named = chosen[present(rows.get("patient")[chosen])]
    if draws and len(named):
        drawn = draws([rows.texts["patient"][int(place)] for place in rows.fields["patient"][named]])
        sample.loc[named, "draw"] = drawn
        sample.loc[named, "label"] = np.where(splits.parts(drawn) == splits.TEST, np.nan, rows.get("label")[named])
    findings = unit_findings(sample, known, rows.stated)
    sample = sample.drop(columns=[finding.field for finding in findings])
    findings += sign_findings(sample, known, rows.scaled, device)
    for name in (finding.field for finding in findings if finding.field in known):
        rows.fields[name] = np.full(len(rows), np.nan)
    return findings


def check_values(rows: Rows, known: Mapping[str, Biomarker], limits: Reliability) -> None:
    values = {name: column for name, column in rows.fields.items() if name in known}
    rows.aside.extend(screen(values, known, limits))
    rows.fields.update(values)


def check_images(rows: Rows, folder: Path, progress: photos.Progress | None) -> dict[str, Picture]:
    """Copy the images into `folder`, and put their names in place of their paths."""
    roles = [role for role in IMAGES if role in rows.fields]
    paths = list(dict.fromkeys(path for role in roles for path in rows.fields[role] if path))
    staged = photos.stage(paths, folder, progress)
    pictures = {one.name: one for one in staged.values() if isinstance(one, Picture)}
    if paths and not pictures and (len(paths) > 1 or len(rows.fields) == 1):
        raise InputError(f"no image could be read; check `folder` and --data. The first fault: {staged[paths[0]]}")
    for role in roles:
        names = np.full(len(rows), None)
        for place, path in enumerate(rows.fields[role]):
            if isinstance(outcome := staged.get(path), Picture):
                names[place] = outcome.name
            elif outcome:
                rows.aside.append(SetAside(role, np.array([place]), np.array([path.name]), outcome, impossible=False))
        rows.fields[role] = names
    return pictures


def impossible_findings(rows: Rows) -> list[Finding]:
    counts: Counter[str] = Counter()
    where: dict[str, list[int]] = {}
    for one in rows.aside:
        if one.impossible and len(one.places):
            counts[one.field] += len(one.places)
            where.setdefault(one.field, []).extend((rows.row[one.places] + 1).tolist())
    return [
        Finding(
            "impossible_value",
            name,
            f"{count:,} {'value' if count == 1 else 'values'} of {name} cannot be true ({some_rows(where[name])}). "
            + ("Those rows are left out." if name in PLACING else "The rest of each row is kept."),
        )
        for name, count in counts.items()
    ]


def list_refused(rows: Rows) -> tuple[list[Refused], int]:
    """The first of the values that were set aside, by row, and how many there are."""
    listed = [
        Refused(
            int(rows.row[place]) + 1,
            one.field,
            rows.title(one.field, place),
            f"{value:g}" if isinstance(value, float) else str(value)[:80],
            one.reason,
            rows.table.name(rows.row[place]),
        )
        for one in rows.aside
        for place, value in zip(one.places[:MOST_LISTED], one.values, strict=False)
    ]
    return sorted(listed, key=lambda one: one.row or 0)[:MOST_LISTED], sum(len(one.places) for one in rows.aside)
