"""A site's usable photos as series. Their encodings wait on disk, so memory does not grow with their number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from pandas import DataFrame

from glaucofed_clients.nodes.imaging.cache import Encodings
from glaucofed_common import splits
from glaucofed_common.messages import Array
from glaucofed_common.settings.cnn_lstm import Endpoint

DAYS_PER_YEAR = 365.25
HELD_IN_MEMORY = 512  # encodings


@dataclass(frozen=True)
class Series:
    """One eye's usable photos, oldest first."""

    draw: int
    rows: Array  # places in the cohort's `exams`
    files: tuple[Path, ...]  # of the encodings
    years: Array  # since the first photo
    labels: Array  # NaN where unknown

    def __len__(self) -> int:
        return len(self.files)

    def take(self, visits: list[int]) -> Self:
        files = tuple(self.files[visit] for visit in visits)
        return replace(self, rows=self.rows[visits], files=files, years=self.years[visits], labels=self.labels[visits])


@dataclass(frozen=True)
class Cohort:
    exams: DataFrame  # those with a photo, usable or not
    files: tuple[Path, ...]  # per row
    usable: Array  # per row

    @classmethod
    def encoded(cls, exams: DataFrame, encodings: Encodings) -> Self:
        """Encodes the photos that are new. Only those of training patients need varied views."""
        exams = exams[exams["photo"].notna()].reset_index(drop=True)
        views = np.where(splits.parts(exams["draw"]) == splits.TRAIN, encodings.encoder.task.views, 0)
        files = encodings.for_training(exams["photo"].tolist(), views.tolist())
        return cls(exams, files, np.array([file.stat().st_size > 0 for file in files], bool))

    def series(self, endpoint: Endpoint, *parts: str) -> list[Series]:
        """Those of the patients in these parts of the split, with or without labels."""
        labels, draws = endpoint_labels(self.exams, endpoint), self.exams["draw"].to_numpy()
        days = self.exams["day"].to_numpy(float)
        chosen = np.isin(splits.parts(draws), parts) & self.usable
        return [
            Series(int(draws[rows[0]]), rows, tuple(self.files[row] for row in rows), years(days[rows]), labels[rows])
            for rows in series_rows(self.exams, chosen)
        ]


class Reader:
    """Reads encodings, and remembers the latest."""

    def __init__(self) -> None:
        self._load = lru_cache(HELD_IN_MEMORY)(np.load)

    def __call__(self, series: Sequence[Series]) -> list[Array]:
        return [self._load(file) for one in series for file in one.files]


def endpoint_labels(exams: DataFrame, endpoint: Endpoint) -> Array:
    """Per row 1, 0 or NaN. "both" is negative as soon as either of its parts is."""
    if endpoint != "both":
        return np.asarray(exams["label" if endpoint == "label" else f"label_{endpoint}"], float)
    disc, field = endpoint_labels(exams, "disc"), endpoint_labels(exams, "field")
    return np.where((disc == 0) | (field == 0), 0, disc * field)


def series_rows(exams: DataFrame, chosen: Array) -> list[Array]:
    """The places of the chosen rows, per series and oldest first."""
    rows = np.flatnonzero(chosen)
    series = exams["series"].to_numpy()[rows]
    order = np.lexsort((exams["day"].to_numpy(float)[rows], series))
    return np.split(rows[order], np.flatnonzero(np.diff(series[order])) + 1) if len(rows) else []


def years(days: Array) -> Array:
    return np.asarray(np.nan_to_num(days - days[0]) / DAYS_PER_YEAR, np.float32)


def labelled(series: Sequence[Series]) -> list[Series]:
    return [one for one in series if not np.isnan(one.labels).all()]


def singles(series: Sequence[Series]) -> list[Series]:
    """Each photo as a series of its own."""
    return [one.take([visit]) for one in series for visit in range(len(one))]


def patients(series: Sequence[Series]) -> int:
    return len({one.draw for one in series})


def groups(series: Sequence[Series], photos: int) -> Iterator[list[Series]]:
    """Whole series, in groups of at most so many photos, or of one series."""
    group: list[Series] = []
    count = 0
    for one in series:
        if group and count + len(one) > photos:
            yield group
            group, count = [], 0
        group.append(one)
        count += len(one)
    if group:
        yield group
