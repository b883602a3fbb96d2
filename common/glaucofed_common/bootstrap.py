"""Patient-level bootstrap intervals, and metrics that take all resamples at once as weights.

scikit-learn gives the same values, and the tests say so, but one call per resample takes a hundred times as long.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from glaucofed_common.messages import Array
from glaucofed_common.results import Figure

RESAMPLES = 500
CELLS = 1_000_000  # weights held at once
SPECIFICITY = 0.95
# Out of fold, every patient is also trained on. A bootstrap of fixed scores cannot see the variance that this adds,
# which is as large as its own where there is no signal.
OUT_OF_FOLD = 2**0.5
# The AUC then also has a long lower tail: where the whole shows nothing, a fold and the rest point opposite ways.
# Simulated logistic regressions on 2 to 30 biomarkers need about 1.3 below the value, and 1.8 above.
OUT_OF_FOLD_AUC = OUT_OF_FOLD, 1.8


def resamples(draws: Array) -> Iterator[Array]:
    """Blocks of (resamples, rows) weights: how often each row's patient was drawn. The very first is the data itself.

    They depend on the draws alone, so every arm that scores the same rows is resampled alike.
    """
    patients, owner = np.unique(draws, return_inverse=True)
    rng, block = np.random.default_rng(0), max(CELLS // max(len(draws), 1), 1)
    yield np.ones((1, len(draws)))
    for done in range(0, RESAMPLES, block):
        drawn = rng.integers(len(patients), size=(min(block, RESAMPLES - done), len(patients)))
        yield np.stack([np.bincount(row, minlength=len(patients)) for row in drawn])[:, owner].astype(float)


class Ranks:
    """Each positive row's place among the negative rows of its fold. Rows whose score is NaN count for nothing.

    Folds are scored by different models. A fold with many positives leaves few to train on and gets a low intercept,
    so comparing rows across folds would bias the AUC low.
    """

    def __init__(self, labels: Array, scores: Array, folds: Array | int = 0) -> None:
        known, size = np.isfinite(scores), len(scores)
        keys = folds * size + np.searchsorted(np.sort(scores), scores)
        self._positive, negative = np.flatnonzero(known & (labels == 1)), np.flatnonzero(known & (labels == 0))
        self._negative = negative[np.argsort(keys[negative], kind="stable")]
        own = keys[self._positive]
        first = own - own % max(size, 1)
        self._start, self._below, self._tied, self._end = np.searchsorted(
            keys[self._negative], [first, own, own + 1, first + size]
        )

    def auc(self, weights: Array) -> Array:
        """Per resample, over the pairs within folds; NaN where there is none."""
        positive, ranks = self._weigh(weights)
        start, below, tied, end = (
            np.einsum("ij,ij->i", positive, ranks[:, places])
            for places in (self._start, self._below, self._tied, self._end)
        )
        with np.errstate(invalid="ignore"):
            return np.asarray(((below + tied) / 2 - start) / (end - start))

    def sensitivity(self, weights: Array) -> Array:
        """At `SPECIFICITY`, for ranks without folds."""
        positive, ranks = self._weigh(weights)
        found = ranks[:, self._below] >= SPECIFICITY * ranks[:, -1:] - 1e-9
        with np.errstate(invalid="ignore"):
            return np.where(ranks[:, -1] > 0, np.einsum("ij,ij->i", positive, found) / positive.sum(axis=1), np.nan)

    def _weigh(self, weights: Array) -> tuple[Array, Array]:
        """The positives' weights, and the weight of the negatives before each place."""
        ranks = np.zeros((len(weights), len(self._negative) + 1))
        np.cumsum(weights[:, self._negative], axis=1, out=ranks[:, 1:])
        return weights[:, self._positive], ranks


class Scored:
    """One set of scores, sorted once. Only the AUC heeds `folds`: one fold has too few rows to place a threshold."""

    def __init__(self, labels: Array, scores: Array, threshold: Array | float, folds: Array | int = 0) -> None:
        self._pooled, self._within = Ranks(labels, scores), Ranks(labels, scores, folds)
        called, error = scores >= threshold, np.nan_to_num(scores - labels)
        cells = [called & (labels == 1), called & (labels == 0), ~called & (labels == 1), ~called & (labels == 0)]
        self._terms = np.column_stack([*cells, error**2, error]) * np.isfinite(scores)[:, None]

    def metrics(self, weights: Array) -> dict[str, Array]:
        """Each metric per resample; NaN where a resample lacks what it needs."""
        tp, fp, fn, tn, squares, errors = (weights @ self._terms).T
        positives, negatives, rows = tp + fn, fp + tn, tp + fp + fn + tn
        with np.errstate(invalid="ignore", divide="ignore"):
            return {
                "auc": self._within.auc(weights),
                "sensitivity_at_95": self._pooled.sensitivity(weights),
                "precision": tp / (tp + fp),
                "recall": tp / positives,
                "specificity": tn / negatives,
                "f1": 2 * tp / (2 * tp + fp + fn),
                "accuracy": (tp + tn) / rows,
                "brier": squares / rows,
                "calibration_gap": errors / rows,
            }


def figure(values: Array, patients: int, *, widen: ArrayLike = 1.0, limits: tuple[float, float] = (0, 1)) -> Figure:
    """From a value and its resamples. The percentile interval is expanded as Student's t is, for few patients.

    `widen` stretches it further: one factor, or one for each side.
    """
    value, resampled = float(values[0]), values[1:][np.isfinite(values[1:])]
    if not np.isfinite(value):
        return Figure(value=None, patients=patients, reason="too few cases of one class")
    if patients < 2 or len(resampled) < RESAMPLES / 2:
        return Figure(value=value, patients=patients)
    student = stdtrit(patients - 1, 0.975) / ndtri(0.975) * (patients / (patients - 1)) ** 0.5
    low, high = np.clip(value + student * np.multiply(widen, np.percentile(resampled, [2.5, 97.5]) - value), *limits)
    return Figure(value=value, low=min(float(low), value), high=max(float(high), value), patients=patients)
