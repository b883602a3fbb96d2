"""From the parts that sources and devices wrote to one row per examination."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from glaucofed_clients.records import IMAGES, LABELS
from glaucofed_clients.store.parts import EYES, KEY, SEXES, Axis, Reach, present
from glaucofed_common.messages import Array

Columns = Mapping[str, Array]
DAYS_PER_VISIT = 182.625  # where visits have numbers only


@dataclass(frozen=True)
class Merged:
    parts: Columns  # (parts,) each: the table's columns, with `draw`, `own_draw` and `device`
    heads: Array  # (exams,) the first part of each examination
    winners: Columns  # by field, (exams,) the part that gives its value, or -1


def merge(parts: Columns, fields: Sequence[str], biomarkers: Sequence[str]) -> Merged:
    """Per field the latest part wins. A label set by hand beats them all; an undated shared one only fills gaps."""
    reach = parts["reach"].copy()
    heads, part, exam = _examinations(parts, reach)
    # A measure of the person that meets no examination of an eye stands as an examination itself.
    alone = reach == Reach.SHARED
    alone[part] = False
    if alone.any():
        reach[alone & np.any([present(parts[name]) for name in biomarkers], axis=0)] = Reach.OWN
        heads, part, exam = _examinations(parts, reach)
    general = (reach == Reach.SHARED) & (parts["axis"] == Axis.UNDATED)
    rank = np.select([general & (parts["eye"] == 0), general, reach == Reach.ATTACHED], [0, 1, 3], 2)
    order = np.lexsort([parts["id"][part], parts["stamp"][part], rank[part]])
    part, exam = part[order], exam[order]
    winners = {}
    for field in fields:
        speaks = present(parts[field])[part]
        if field == "device":
            speaks &= reach[part] == Reach.OWN
        last = np.full(len(heads), -1)
        np.maximum.at(last, exam[speaks], np.flatnonzero(speaks))
        winners[field] = np.where(last < 0, -1, part[last])
    return Merged(parts, heads, winners)


def _examinations(parts: Columns, reach: Array) -> tuple[Array, Array, Array]:
    """The examinations' first parts, and every pair of a part and an examination that it speaks of."""
    own = np.flatnonzero(reach == Reach.OWN)
    own = own[np.lexsort([parts[name][own] for name in ("id", *reversed(KEY), "own_draw")])]
    first = _changes([parts[name][own] for name in KEY])
    heads, pairs = own[first], [(own, np.cumsum(first) - 1)]
    shared, undated = reach == Reach.SHARED, parts["axis"] == Axis.UNDATED
    for chosen, keys in (
        (reach == Reach.ATTACHED, KEY),
        (shared & undated, ("patient",)),
        (shared & ~undated, ("patient", "axis", "visit")),
    ):
        if chosen.any():
            rows = np.flatnonzero(chosen)
            left = pd.DataFrame({name: parts[name][rows] for name in keys} | {"part": rows})
            right = pd.DataFrame({name: parts[name][heads] for name in keys} | {"exam": np.arange(len(heads))})
            joined = left.merge(right, on=list(keys))
            part, exam = joined["part"].to_numpy(), joined["exam"].to_numpy()
            fits = (parts["eye"][part] == 0) | (parts["eye"][part] == parts["eye"][heads[exam]])
            pairs.append((part[fits], exam[fits]))
    return heads, np.concatenate([part for part, _ in pairs]), np.concatenate([exam for _, exam in pairs])


def _changes(columns: Sequence[Array]) -> Array:
    """Where a sorted row differs from the one before."""
    differs = np.ones(len(columns[0]), dtype=bool)
    differs[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return differs


def pick(column: Array, rows: Array) -> Array:
    """`column[rows]`, with a gap where a row is -1."""
    return np.append(column, np.array([None], dtype=column.dtype))[rows]


def exam_frame(columns: Columns, patients: Array, biomarkers: Sequence[str], images: Path) -> pd.DataFrame:
    """The frame that `Store.exams` gives, from (exams,) columns in the store's codes, sorted by series and visit."""
    count, axis = len(patients), columns["axis"]
    gaps = np.full(count, np.nan)
    starts = _changes([columns[name] for name in ("patient", "eye", "axis")]) | (axis == Axis.UNDATED)
    days = np.where(axis == Axis.DATE, columns["visit"], np.iinfo(np.int64).min)  # the least integer is NaT
    given, series = columns.get("day", gaps), np.cumsum(starts) - 1
    # Numbered visits take their time from their intervals, where all of a series have one.
    counted = (axis == Axis.NUMBER) & np.isin(series, series[np.isnan(given)])
    clock = np.where((axis == Axis.NUMBER) & ~counted, Axis.INTERVAL, axis)
    frame = {
        "exam": columns["id"],
        "patient": patients,
        "draw": columns["draw"],
        "eye": _objects(np.array(EYES)[columns["eye"]]),
        "series": series,
        "axis": _objects(np.array([None, "date", "interval", "visit"])[clock]),
        "day": np.select([axis == Axis.DATE, counted], [columns["visit"], columns["visit"] * DAYS_PER_VISIT], given),
        "date": days.astype("datetime64[D]").astype("datetime64[s]"),
        **{name: columns.get(name, gaps) for name in LABELS},
        "sex": _objects(np.array([*SEXES, None])[np.nan_to_num(columns.get("sex", gaps), nan=-1).astype(int)]),
        "device": _objects(columns["device"]),
    }
    for name in IMAGES:
        paths = columns.get(name, np.full(count, None)).copy()
        held = present(paths)
        paths[held] = f"{images}/" + paths[held]
        frame[name] = _objects(paths)
    return pd.DataFrame(frame | {name: columns[name] for name in biomarkers})


def _objects(column: Array) -> pd.Series:
    """A column whose gaps stay None, where pandas would make them NaN."""
    return pd.Series(column, dtype=object)
