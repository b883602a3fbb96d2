"""Examinations as the arrays that a biomarker model reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pandas import DataFrame

from glaucofed_common.messages import Array
from glaucofed_common.scoring import assessable
from glaucofed_common.settings.biomarkers import DIFFERENCE

EXAMS_PER_PATIENT = 2  # a patient with more counts as this many
DAYS_PER_YEAR = 365.25
PADDING = -1


@dataclass(frozen=True)
class Table:
    exams: DataFrame
    names: tuple[str, ...]
    values: Array  # (rows, names); NaN where not measured

    @cached_property
    def assessable(self) -> Array:
        return assessable(self.names, self.values)

    @cached_property
    def labels(self) -> Array:
        """(rows,): NaN where a row has no label or is not assessable, and so is neither trained on nor scored."""
        return np.where(self.assessable, self.exams["label"].to_numpy(float), np.nan)

    @cached_property
    def labelled(self) -> Array:
        return np.asarray(~np.isnan(self.labels))

    @cached_property
    def draws(self) -> Array:
        """(patients,)"""
        return np.asarray(np.unique(self.exams["draw"].to_numpy(np.int64)))

    @cached_property
    def patient(self) -> Array:
        """(rows,): an index into `draws`."""
        return np.asarray(np.searchsorted(self.draws, self.exams["draw"].to_numpy(np.int64)))

    def weights(self, rows: Array) -> Array:
        """(rows,): 0 outside the mask, and so that a patient with many visits does not outweigh the others."""
        exams = np.bincount(self.patient, rows, len(self.draws))[self.patient]
        return np.asarray(rows * EXAMS_PER_PATIENT / np.maximum(exams, EXAMS_PER_PATIENT))

    def patients(self, rows: Array) -> int:
        return int(np.count_nonzero(np.bincount(self.patient[rows])))

    def holders(self, present: Array) -> Array:
        """The distinct patients behind each column of a (rows, columns) mask."""
        row, column = np.nonzero(present)
        held = np.zeros((len(self.draws), present.shape[1]), bool)
        held[self.patient[row], column] = True
        return np.asarray(held.sum(axis=0))

    def classes(self, rows: Array) -> tuple[Array, Array]:
        """Of a mask of rows: the healthy, and those with glaucoma."""
        return rows & (self.labels == 0), rows & (self.labels == 1)

    def has_both_classes(self, rows: Array) -> bool:
        return all(part.any() for part in self.classes(rows))

    @cached_property
    def _order(self) -> Array:
        return np.asarray(np.lexsort((self.exams["day"].to_numpy(float), pd.factorize(self.exams["series"])[0])))

    @cached_property
    def _visit(self) -> Array:
        """Each row's place in its series, in `_order`."""
        return np.asarray(self.exams.iloc[self._order].groupby("series", dropna=False).cumcount())

    @cached_property
    def elapsed(self) -> Array:
        """(rows,): years since the visit before."""
        days = np.diff(self.exams["day"].to_numpy(float)[self._order], prepend=np.nan)
        years = np.empty(len(days), np.float32)
        years[self._order] = np.where(self._visit > 0, np.nan_to_num(days), 0) / DAYS_PER_YEAR
        return years

    def windows(self, visits: int) -> Array:
        """(windows, up to `visits`) row numbers, with PADDING: each series, cut into runs of consecutive visits."""
        if visits == 1:
            return np.arange(len(self.values))[:, None]
        place = self._visit % visits
        windows = np.full((np.count_nonzero(place == 0), place.max(initial=0) + 1), PADDING)
        windows[np.cumsum(place == 0) - 1, place] = self._order
        return windows

    def series(self, whole: bool, most_rows: int) -> Iterator[Array]:
        """Every row once, in blocks like `windows`. `whole` keeps each series in one piece, among those of its size."""
        windows = self.windows(len(self.values) + 1 if whole else 1)
        sizes = np.ceil(np.log2((windows != PADDING).sum(axis=1))).astype(int)
        for size in np.unique(sizes):
            alike = windows[sizes == size, : 2**size]
            yield from np.array_split(alike, min(-(-alike.size // most_rows), len(alike)))


def read_table(exams: DataFrame, names: Sequence[str]) -> Table:
    values = exams.reindex(columns=list(names)).to_numpy(float, copy=True, na_value=np.nan)
    for column, name in enumerate(names):
        if name not in exams and (source := name.removesuffix(DIFFERENCE)) in exams:
            values[:, column] = _right_minus_left(exams, exams[source].astype(float))
    return Table(exams, tuple(names), values)


def _right_minus_left(exams: DataFrame, measured: pd.Series) -> pd.Series:
    """For both rows of a visit at which each eye has one value; NaN elsewhere."""
    visit = [
        exams["patient"],
        exams["date"].astype(str).where(exams["date"].notna(), exams["day"].astype(str)).fillna(""),
    ]
    right, left = (measured.where(exams["eye"] == eye).groupby(visit) for eye in ("right", "left"))
    paired = (right.transform("count") == 1) & (left.transform("count") == 1)
    return (right.transform("first") - left.transform("first")).where(paired)
