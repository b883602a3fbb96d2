"""What a site sets beside the federated model, and how it calibrates a model to its own patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from glaucofed_clients.nodes.imaging.cohort import Series, labelled, singles
from glaucofed_clients.nodes.imaging.training import Trainer
from glaucofed_common.messages import Array
from glaucofed_common.models.cnn_lstm_heads import DISC, WHOLE

BASELINE_PHOTOS = 2000  # at most, for the regression: its memory stays bounded
TRUST = 4.0  # how many validation photos the uncalibrated model is worth, roughly


@dataclass(frozen=True)
class Calibration:
    slope: float = 1.0
    intercept: float = 0.0
    threshold: float = 0.5

    @classmethod
    def fitted(cls, logits: Array, labels: Array, prevalence: float) -> Self:
        """Platt's scaling, drawn towards the shift from balanced classes to `prevalence`. It keeps the ranking."""
        known = np.isfinite(logits) & np.isfinite(labels)
        if not 0 < prevalence < 1 or not known.any():
            return cls()
        prior = np.array([0, special.logit(prevalence)])
        log_slope, intercept = optimize.minimize(_misfit, prior, (logits[known], labels[known], prior)).x
        return cls(round(float(np.exp(log_slope)), 4), round(float(intercept), 4), round(prevalence, 4))

    def risks(self, logits: Array) -> Array:
        return np.asarray(special.expit(self.slope * logits + self.intercept))


def _misfit(line: Array, logits: Array, labels: Array, prior: Array) -> float:
    fitted = np.exp(line[0]) * logits + line[1]
    return float((np.logaddexp(0, fitted) - labels * fitted).sum() + TRUST / 8 * ((line - prior) ** 2).sum())


def prevalence(series: Sequence[Series]) -> float:
    """Among the labelled visits; NaN if there is none."""
    return float(np.nanmean(np.concatenate([one.labels for one in series]))) if labelled(series) else np.nan


@torch.no_grad()
def regression(trainer: Trainer, training: Sequence[Series], scored: Sequence[Series], rows: int) -> Array:
    """Log-odds from a logistic regression on each photo's own features, as the backbone now stands."""
    photos = labelled(singles(training))
    photos = photos[:: 1 + len(photos) // BASELINE_PHOTOS]
    labels, logits = [one.labels[0] for one in photos], np.full(rows, np.nan)
    if len(set(labels)) < 2:
        return logits
    features = np.stack([_flat(trainer, one) for one in photos])
    fitted = LogisticRegression(C=10 / np.count_nonzero(features.any(axis=0)), class_weight="balanced", max_iter=500)
    pipeline = make_pipeline(StandardScaler(), fitted).fit(features, labels)
    for one in singles(scored):
        logits[one.rows] = pipeline.decision_function(_flat(trainer, one)[None])
    return logits


def _flat(trainer: Trainer, photo: Series) -> Array:
    features = trainer.encoder.features(trainer.read([photo]))[0].cpu().numpy()
    if trainer.task.recipe == "paper":  # its flattened map would not fit in memory
        return np.asarray(features.reshape(trainer.encoder.network.channels, -1).mean(axis=1))
    return np.ravel(np.nan_to_num(features[np.r_[DISC, WHOLE]]))


def visit_numbers(series: Sequence[Series], rows: int) -> Array:
    """A score that rises with the visit's number and knows nothing else."""
    scores = np.full(rows, np.nan)
    for one in series:
        scores[one.rows] = np.arange(len(one)) / (np.arange(len(one)) + 3)
    return scores
