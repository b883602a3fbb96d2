"""One site's table, divided for each member of the stack into test, validation and training patients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glaucofed_clients.checks.leaks import leaking_columns
from glaucofed_clients.nodes.tabular.table import Table
from glaucofed_common import splits
from glaucofed_common.messages import Array
from glaucofed_common.scoring import standardise
from glaucofed_common.stack import Layout, Setup

VALIDATION_SHARE = 0.2
SAMPLE_ROWS = 5000
RAREST = 3  # patients in a class. With fewer, an update would be little more than their own values.
VALIDATION_STREAM, SPARE_STREAM, SAMPLE_STREAM = 1001, 1002, 1003  # far from the streams of the repeats


@dataclass(frozen=True)
class Study:
    table: Table  # its names start with the layout's inputs; the rest are biomarkers that only this site has
    test: Array  # (members, rows) bool
    allowed: Array  # (members, origins, names) bool: False where a column gives the label away
    origin: Array  # (rows,): the site that a row is from; all 0 unless sites are pooled
    least: int  # the policy's min_patients
    part_of: "Study | None" = None  # the study of which this is the `sample`

    @property
    def members(self) -> range:
        return range(len(self.test))

    def values(self, member: int, rows: Array | slice = slice(None)) -> Array:
        """(*rows, names), without the columns that leak."""
        return np.where(self.allowed[member][self.origin[rows]], self.table.values[rows], np.nan)

    def z(self, setup: Setup, member: int, rows: Array | slice = slice(None)) -> Array:
        """(*rows, inputs) z-scores; NaN where absent."""
        values = self.values(member, rows)[..., : len(setup.layout.inputs)]
        return standardise(values, setup.mean[member], setup.sd[member]).astype(np.float32)

    def held(self) -> "Study":
        """This study without the biomarkers that no row has."""
        table, held = self.table, np.asarray(~np.isnan(self.table.values).all(axis=0))
        table = Table(table.exams, tuple(compress(table.names, held)), table.values[:, held])
        return replace(self, table=table, allowed=self.allowed[..., held])

    @cached_property
    def sampled(self) -> Array:
        """(rows,): the patients on whom preferences are surveyed and tried, and the model is adapted. All, if few."""
        places = splits.uniform(self.table.draws, SAMPLE_STREAM)[self.table.patient]
        return np.asarray(places * self.table.labelled.sum() < SAMPLE_ROWS)

    @cached_property
    def sample(self) -> "Study":
        """The `sampled` rows, divided as they are here."""
        rows, table = self.sampled, self.table
        part = Table(table.exams[rows], table.names, table.values[rows])
        return replace(self, table=part, test=self.test[:, rows], origin=self.origin[rows], part_of=self)

    @cached_property
    def training(self) -> Array:
        """(members, rows): the labelled rows outside the test fold, validation patients included."""
        return np.asarray(~self.test & self.table.labelled)

    @cached_property
    def validation(self) -> Array:
        """(members, rows): a fifth of the training patients, and at a small site up to a third."""
        if self.part_of:
            return self.part_of.validation[:, self.part_of.sampled]
        chosen = []
        for rows in self.training:
            count = self.table.patients(rows)
            wanted = max(int(VALIDATION_SHARE * count), min(2 * self.least, count // 3))
            chosen.append(self._first(rows, min(wanted, max(count - self.least, 0)), VALIDATION_STREAM))
        return np.array(chosen)

    @cached_property
    def holders(self) -> Array:
        """(2, members, names): the training patients who have a biomarker; with and without validation patients."""
        present = [~np.isnan(self.values(member)) for member in self.members]
        return np.array(
            [
                [self.table.holders(held & rows[:, None]) for held, rows in zip(present, part, strict=True)]
                for part in (self.training, self.training & ~self.validation)
            ]
        )

    def teaches(self, rows: Array) -> Array:
        """(members,): whether (members, rows) holds enough patients of each class to train on."""
        rarer = [min(self.table.patients(part) for part in self.table.classes(chosen)) for chosen in rows]
        return np.asarray(np.array(rarer) >= min(self.least, RAREST))

    def counted(self, member: int, among: Array) -> tuple[Array, Array]:
        """Of the rows `among`: those in a member's statistics, and those that only the published member counts.

        The difference of the two members' sums is a sum over the second kind. A small fold therefore leaves out further
        patients, up to twice the policy's minimum or half of the site, and both kinds must reach that minimum.
        """
        published = among & ~self.test[-1]
        inside = published & ~self.test[member]
        if member != self.members[-1] and (published != inside).any():
            wanted = min(2 * self.least, self.table.patients(published) // 2)
            inside &= ~self._first(inside, wanted - self.table.patients(published & ~inside), SPARE_STREAM)
        return inside, published & ~inside

    def _first(self, rows: Array, count: int, stream: int) -> Array:
        """The rows of `count` of the patients in `rows`, in an order that their draws fix."""
        patients = np.flatnonzero(np.bincount(self.table.patient[rows]))
        chosen = np.zeros(len(self.table.draws), bool)
        chosen[patients[np.argsort(splits.uniform(self.table.draws[patients], stream))[: max(count, 0)]]] = True
        return np.asarray(rows & chosen[self.table.patient])


def behind(counts: ArrayLike) -> Array:
    """The patients to declare for each member's sum. `counts` is (members, 2, ...), of the two kinds in `counted`."""
    inside, outside = np.swapaxes(counts, 0, 1)
    return np.asarray(np.where(outside > 0, np.minimum(inside, outside), inside))


def divide(table: Table, layout: Layout, site: str, least: int, *, private: bool = False) -> Study:
    """A private site trains only the published member, so it is tested on one split."""
    draws = table.draws[table.patient]
    test = [
        splits.folds(draws, layout.folds, repeat) == fold
        for repeat in range(layout.repeats)
        for fold in range(layout.folds)
    ]
    test += [np.full(len(draws), name == site) for name in layout.left_out]
    test += [(splits.parts(draws) == splits.TEST) & (private or not layout.repeats)]
    return with_tests(table, np.array(test), least)


def with_tests(table: Table, test: Array, least: int = 1) -> Study:
    frame = pd.DataFrame(table.values, columns=table.names).assign(
        label=table.labels, draw=table.draws[table.patient], patient=table.patient
    )
    held = [name for name in table.names if frame[name].notna().any()]
    leaks = [leaking_columns(frame[~rows & table.labelled], held) for rows in test]
    allowed = np.array([[[name not in leaking for name in table.names]] for leaking in leaks])
    return Study(table, test, allowed, np.zeros(len(frame), int), least)


def pool(studies: Sequence[Study], inputs: int) -> Study:
    """The studies of several sites as one, over the inputs that they share."""
    exams = [study.table.exams[["draw", "label", "day", "series"]] for study in studies]
    origin = np.repeat(np.arange(len(studies)), [len(part) for part in exams])
    joined = pd.concat(exams, ignore_index=True)
    joined["series"] = joined["series"] * len(studies) + origin
    values = np.concatenate([study.table.values[:, :inputs] for study in studies])
    return Study(
        Table(joined, studies[0].table.names[:inputs], values),
        np.concatenate([study.test for study in studies], axis=1),
        np.concatenate([study.allowed[..., :inputs] for study in studies], axis=1),
        origin,
        least=1,
    )
