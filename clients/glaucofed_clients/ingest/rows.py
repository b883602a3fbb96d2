"""A table under its source file, as typed columns with one row per eye."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from glaucofed_clients.checks.values import SetAside
from glaucofed_clients.ingest import limits
from glaucofed_clients.ingest.columns import WORDS, ColumnReader, used_places
from glaucofed_clients.ingest.dates import whole_years
from glaucofed_clients.ingest.photos import locate
from glaucofed_clients.ingest.points import read_points
from glaucofed_clients.ingest.source import SIDES, Source
from glaucofed_clients.ingest.table import Table
from glaucofed_clients.records import IMAGES
from glaucofed_clients.store.parts import EYES, present
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array

TEXTS = ("patient", "device")
LONGEST = 50_000  # days of follow-up


@dataclass(frozen=True)
class Rows:
    """Arrays are (rows,). The checks that follow take values out of `fields`, and add them to `aside`."""

    table: Table
    row: Array  # the table's row, from 0
    fields: dict[str, Array]  # by role and biomarker: floats; for TEXTS a place in `texts`; for images a path or None
    texts: dict[str, list[str]]
    titles: dict[tuple[str, int], str]  # the column of a field, by the code of the eye in a wide table and else by 0
    stated: set[str]  # biomarkers whose unit is spelled out
    scaled: set[str]  # and those whose sign is
    aside: list[SetAside] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.row)

    def get(self, role: str) -> Array:
        return self.fields.get(role, np.full(len(self), np.nan))

    def title(self, name: str, place: int) -> str:
        wide = self.titles.get((name, self.fields["eye"][place])) if "eye" in self.fields else None
        return wide or self.titles.get((name, 0), "")


def read_rows(table: Table, source: Source, where: Path, known: Mapping[str, Biomarker], data: Path) -> Rows:
    """Uses up the table's text. Raises one error, with a line per column that needs more to be said."""
    if not source.wide:
        return _one_eye(table, source, where, known, data, None)
    right, left = (_one_eye(table, source, where, known, data, side) for side in SIDES)
    if right.texts != left.texts:
        raise InputError(f"{where}: columns: patient and device hold for the whole row; remove `right` and `left`")
    return _examined(_interleaved(right, left), [name for name, column in source.columns.items() if column.wide])


def _interleaved(right: Rows, left: Rows) -> Rows:
    """Each row's right eye, and then its left."""
    fields = {}
    for name in right.fields | left.fields:
        gap = np.full(len(right), None if name in IMAGES else np.nan)
        fields[name] = np.stack([eye.fields.get(name, gap) for eye in (right, left)], axis=1).ravel()
    aside = [replace(one, places=2 * one.places + side) for side, eye in enumerate((right, left)) for one in eye.aside]
    return replace(right, row=right.row.repeat(2), fields=fields, titles=right.titles | left.titles, aside=aside)


def _examined(rows: Rows, per_eye: list[str]) -> Rows:
    """Less the eyes without a cell of their own. A row with neither stays, as one of no eye in particular."""
    keep = np.any([present(rows.fields[name]) for name in per_eye], axis=0)
    for one in rows.aside:
        keep[one.places] |= one.field in per_eye
    neither = ~(keep[::2] | keep[1::2])
    keep[::2] |= neither
    rows.fields["eye"][::2][neither] = np.nan
    place, aside = np.cumsum(keep) - 1, []
    for one in rows.aside:
        kept = keep[one.places]
        aside.append(replace(one, places=place[one.places[kept]], values=one.values[kept]))
    fields = {name: column[keep] for name, column in rows.fields.items()}
    return replace(rows, row=rows.row[keep], fields=fields, aside=aside)


def _one_eye(
    table: Table, source: Source, where: Path, known: Mapping[str, Biomarker], data: Path, side: str | None
) -> Rows:
    rows, faults = Rows(table, np.arange(len(table)), {}, {}, {}, set(), set()), []
    if side:
        rows.fields["eye"] = np.full(len(table), float(EYES.index(side)))
    names = sorted(source.columns, key=lambda name: name != "eye")  # a field's blind spot depends on the eye
    for name in names:
        if column := source.columns[name].of_eye(side):
            reader = ColumnReader(table, source, where, name, column, rows.aside)
            rows.titles[name, EYES.index(side)] = reader.title
            try:
                rows.fields[name] = _read(reader, rows, known, data)
            except InputError as error:
                faults.append(str(error))
            later = [source.columns[other] for other in (names if side == "right" else names[names.index(name) + 1 :])]
            table.keep_only({place for column in later for place in used_places(table.header, column)})
    if faults:
        raise InputError("\n".join(faults))
    if "birth_date" in rows.fields:  # whole years, from which the birth date cannot be worked back
        age = whole_years(rows.fields.pop("birth_date"), rows.fields["date"])
        rows.fields["age"] = np.where(np.isnan(rows.get("age")), age, rows.get("age"))
    return rows


def _read(reader: ColumnReader, rows: Rows, known: Mapping[str, Biomarker], data: Path) -> Array:
    name = reader.name
    if name in WORDS:
        return reader.coded()
    if name in ("date", "birth_date"):
        return reader.days()
    if name in TEXTS:
        place, texts = reader.distinct()
        place, texts = _one_spelling(place, _patient_ids(reader, texts) if name == "patient" else texts)
        rows.texts[name] = (reader.column.prefix + texts).tolist()
        return np.where(place < 0, np.nan, place)
    if name in IMAGES:
        place, texts = reader.distinct()
        folder = data / (reader.column.folder or "")
        if not folder.is_dir():
            reader.fail(
                f"folder: there is no {folder}; data paths start at --data, or else at the source file's folder"
            )
        if reader.column.folder and any(".." in Path(text).parts for text in texts):
            reader.fail(f"a cell of '{reader.title}' leads out of {folder}; give the files' names within `folder`")
        return np.array([*locate(folder, texts.tolist()), None], dtype=object)[place]
    if name in ("interval", "visit"):
        return _visit_times(reader)
    if reader.column.scale or any(reader.stated_unit(place, known[name].unit) for place in reader.places):
        rows.stated.add(name)
    if reader.column.scale:
        rows.scaled.add(name)
    return read_points(reader, rows.get("eye")) if reader.column.points else reader.numbers(known[name])


def _visit_times(reader: ColumnReader) -> Array:
    stated = reader.column.unit or any(reader.stated_unit(place, "days") for place in reader.places)
    if reader.name == "interval" and not stated:
        reader.fail(f"the unit of '{reader.title}' is never guessed; add `unit = \"years\"`, or months, weeks or days")
    unit = "days" if reader.name == "interval" else "visits"
    times = reader.numbers(Biomarker(unit=unit, category="time", high=LONGEST))
    wrong = (np.abs(times) > LONGEST) | ((times != times.round()) & (times == times) & (reader.name == "visit"))
    reader.set_aside(wrong, times, f"not a possible {reader.name}")
    return np.where(wrong, np.nan, times)


def _patient_ids(reader: ColumnReader, texts: pd.Series) -> pd.Series:
    """Ids are text, and keep their leading zeros. What a spreadsheet adds to them is taken off."""
    if texts.str.len().max() > limits.ID_LENGTH:
        reader.fail(f"a cell of '{reader.title}' is over the limit of {limits.ID_LENGTH} characters for an id")
    if texts.str.isalnum().all():
        return texts
    if texts.str.fullmatch(r"[0-9](?:[.,][0-9]+)?[Ee]\+[0-9]+").any():
        reader.fail(f"a spreadsheet has rounded ids in '{reader.title}' (1.2E+11); export that column as text")
    return texts.str.replace(r"""^(?:([0-9]+)[.,]0|'([0-9]+)|="(.+)")$""", r"\1\2\3", regex=True)


def _one_spelling(place: Array, texts: pd.Series) -> tuple[Array, pd.Series]:
    """Texts that differ only in letter case are one, spelled as it is first met."""
    lower = texts.str.lower()
    if lower.equals(texts):
        return place, texts
    same = pd.factorize(lower)[0]
    return np.append(same, -1)[place], texts[~pd.Series(same).duplicated()]
