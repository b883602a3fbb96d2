"""Patient-level bootstrap intervals, and metrics that take all resamples at once as weights.

scikit-learn gives the same values, and the tests say so, but one call per resample takes a hundred times as long.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri, stdtrit

from glaucofed_common.messages import Array
from glaucofed_common.results import Figure

RESAMPLES = 500
CELLS = 1_000_000  # weights held at once
SPECIFICITY = 0.95
# Out of fold, every patient is also trained on. A bootstrap of fixed scores cannot see the variance that this adds,
# which is as large as its own where there is no signal.
OUT_OF_FOLD = 2**0.5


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


class Scored:
    """One set of scores, sorted once. Rows whose score is NaN count for nothing."""

    def __init__(self, labels: Array, scores: Array, threshold: Array | float) -> None:
        known = np.isfinite(scores)
        self._positive, negative = np.flatnonzero(known & (labels == 1)), np.flatnonzero(known & (labels == 0))
        self._negative = negative[np.argsort(scores[negative], kind="stable")]
        self._below = np.searchsorted(scores[self._negative], scores[self._positive], "left")
        self._not_above = np.searchsorted(scores[self._negative], scores[self._positive], "right")
        called, error = scores >= threshold, np.nan_to_num(scores - labels)
        cells = [called & (labels == 1), called & (labels == 0), ~called & (labels == 1), ~called & (labels == 0)]
        self._terms = np.column_stack([*cells, error**2, error]) * known[:, None]

    def metrics(self, weights: Array) -> dict[str, Array]:
        """Each metric per resample; NaN where a resample lacks what it needs."""
        tp, fp, fn, tn, squares, errors = (weights @ self._terms).T
        ranks = np.zeros((len(weights), len(self._negative) + 1))
        np.cumsum(weights[:, self._negative], axis=1, out=ranks[:, 1:])
        positive, below = weights[:, self._positive], ranks[:, self._below]
        positives, negatives, rows = tp + fn, fp + tn, tp + fp + fn + tn
        found = below >= SPECIFICITY * negatives[:, None] - 1e-9
        with np.errstate(invalid="ignore", divide="ignore"):
            return {
                "auc": np.einsum("ij,ij->i", positive, below + ranks[:, self._not_above]) / (2 * positives * negatives),
                "sensitivity_at_95": np.einsum("ij,ij->i", positive, found) / positives * (negatives / negatives),
                "precision": tp / (tp + fp),
                "recall": tp / positives,
                "specificity": tn / negatives,
                "f1": 2 * tp / (2 * tp + fp + fn),
                "accuracy": (tp + tn) / rows,
                "brier": squares / rows,
                "calibration_gap": errors / rows,
            }


def figure(values: Array, patients: int, *, widen: float = 1.0, limits: tuple[float, float] = (0, 1)) -> Figure:
    """From a value and its resamples. The percentile interval is expanded as Student's t is, for few patients."""
    value, resampled = float(values[0]), values[1:][np.isfinite(values[1:])]
    if not np.isfinite(value):
        return Figure(value=None, patients=patients, reason="too few cases of one class")
    if patients < 2 or len(resampled) < RESAMPLES / 2:
        return Figure(value=value, patients=patients)
    widen *= stdtrit(patients - 1, 0.975) / ndtri(0.975) * (patients / (patients - 1)) ** 0.5
    low, high = np.clip(value + widen * (np.percentile(resampled, [2.5, 97.5]) - value), *limits)
    return Figure(value=value, low=min(float(low), value), high=max(float(high), value), patients=patients)
