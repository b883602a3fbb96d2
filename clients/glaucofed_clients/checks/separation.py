"""How well one number tells two groups apart, and whether chance could explain it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Separation:
    auc: float = 0.5  # above a half where the positive group has the higher values
    z: float = 0.0  # standard errors away from a half

    @property
    def strength(self) -> float:
        """The AUC of the better direction."""
        return max(self.auc, 1 - self.auc)


def separation(values: ArrayLike, groups: ArrayLike, patients: ArrayLike) -> Separation:
    """The rank-sum test of (rows,) `values` between `groups` 1 and 0. Rows with a NaN in either are passed over.

    A patient's rows are no independent evidence, so the error is taken from sums per patient where that is larger.
    """
    x, y = np.asarray(values, dtype=float), np.asarray(groups, dtype=float)
    known = ~np.isnan(x) & ~np.isnan(y)
    x, y = x[known], y[known]
    positives, negatives = y.sum(), (1 - y).sum()
    if not positives or not negatives or x.min() == x.max():
        return Separation()
    ranks, centred = pd.Series(x).rank().to_numpy() - (len(x) + 1) / 2, y - y.mean()
    patient = pd.factorize(np.asarray(patients)[known])[0]
    total = float(ranks @ centred)
    by_row = (ranks @ ranks) * (centred @ centred) / len(x)
    mean_group = np.bincount(patient, centred) / np.bincount(patient)
    by_patient = np.square(np.bincount(patient, ranks)).sum() * np.square(mean_group).mean()
    return Separation(0.5 + total / float(positives * negatives), abs(total) / float(np.sqrt(max(by_row, by_patient))))
