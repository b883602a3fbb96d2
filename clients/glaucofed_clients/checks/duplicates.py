"""Rows that are copies of each other, and keeping their patients in one split."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from glaucofed_common.messages import Array

CHANCE = 1e-3  # that any two rows of a table agree by accident, at most
LEAST_VALUES = 4
MOST_COPIES = 25  # a row that is there more often holds a form's defaults, and is no one person


def all_differ(keys: Array) -> bool:
    """Of (rows,) integers. Sorting tells this several times as fast as hashing."""
    return bool(np.diff(np.sort(keys)).all())


def copied_rows(content: Array, values: Iterable[Array], pairs: int, least: int) -> list[Array]:
    """Groups of rows with equal `content`, a (rows,) hash of `values`, where they agree on too much for chance.

    `pairs` of rows could have been equal. Rows with fewer than `least` values are never copies.
    """
    if all_differ(content):
        return []
    group = pd.factorize(content)[0]
    size = np.bincount(group)[group]
    repeated = np.flatnonzero((size > 1) & (size <= MOST_COPIES))
    if not len(repeated):
        return []
    chance, count = np.full(len(repeated), float(pairs)), np.zeros(len(repeated))
    for column in values:
        # A row's chance is the product of its values' shares among the rows that hold such a value.
        share = pd.Series(column[repeated]).map(pd.Series(column).value_counts(normalize=True))
        chance *= share.fillna(1).to_numpy(dtype=float)
        count += share.notna().to_numpy()
    copies = repeated[(chance < CHANCE) & (count >= least)]
    return [copies[group] for group in pd.Series(copies).groupby(content[copies], sort=False).indices.values()]


@dataclass
class Kinship:
    """Patients who must share a draw. One who is stored already keeps theirs, so that nobody changes split."""

    stored: Mapping[int, int]  # draws, by patient
    new: Mapping[int, int]
    _leaders: dict[int, int] = field(default_factory=dict)

    def _leader(self, patient: int) -> int:
        while patient in self._leaders:
            patient = self._leaders[patient]
        return patient

    def _rank(self, patient: int) -> tuple[bool, int]:
        return (False, self.stored[patient]) if patient in self.stored else (True, self.new[patient])

    def join(self, one: int, other: int) -> bool:
        """False where both are bound to different draws already."""
        leader, follower = sorted((self._leader(one), self._leader(other)), key=self._rank)
        if follower in self.stored:
            return self.stored[follower] == self.stored[leader]
        if leader != follower:
            self._leaders[follower] = leader
        return True

    def moved(self) -> dict[int, int]:
        """The draws of the new patients who take another's."""
        return {patient: self._rank(self._leader(patient))[1] for patient in self._leaders}
