"""Penalised logistic regression, with each patient's held-out coefficients in closed form."""

from dataclasses import dataclass

import numpy as np

from glaucofed_common.messages import Array
from glaucofed_common.scoring import sigmoid

MOST_STEPS = 30
TOLERANCE = 1e-4
LONGEST_STEP = 4.0  # in any row's log-odds, as a root mean square


@dataclass(frozen=True)
class Regression:
    """Fits under several priors at once. A prior is normal, with mean 0 and its own deviation per coefficient."""

    x: Array  # (rows, columns)
    labels: Array  # (rows,)
    weights: Array  # (rows,)
    offset: Array  # (rows,) or (priors, rows): log-odds that the coefficients add to
    deviations: Array  # (priors, columns)

    def fit(self) -> Array:
        """(priors, columns), by Newton's method."""
        coefficients = np.zeros(self.deviations.shape)
        for _ in range(MOST_STEPS):
            residual, _, hessian = self._derivatives(coefficients)
            gradient = residual @ self.x - coefficients / self.deviations**2
            step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
            length = np.sqrt(np.square(step @ self.x.T).sum(axis=1, keepdims=True) / max(len(self.x), 1))
            coefficients += step / (1 + length / LONGEST_STEP)
            if length.max() < TOLERANCE:
                break
        return coefficients

    def held_out(self, coefficients: Array, patient: Array) -> Array:
        """(priors, rows, columns): the coefficients without each row's patient, by one Newton step from the fit."""
        residual, curvature, hessian = self._derivatives(coefficients)
        gradient, owner = _by_patient(residual.T[..., None] * self.x[:, None], patient)  # (patients, priors, columns)
        step = (gradient.swapaxes(0, 1) @ np.linalg.inv(hessian)).swapaxes(0, 1)
        own, _ = _by_patient(curvature.T * np.square((step[owner] * self.x[:, None]).sum(axis=2)), patient)
        leverage = own / ((step * gradient).sum(axis=2) + 1e-12)
        return np.asarray(coefficients - (step / np.maximum(1 - leverage, 0.01)[..., None])[owner]).swapaxes(0, 1)

    def _derivatives(self, coefficients: Array) -> tuple[Array, Array, Array]:
        risk = sigmoid(self.offset + coefficients @ self.x.T)
        curvature = self.weights * risk * (1 - risk)
        hessian = (self.x.T * curvature[:, None]) @ self.x + np.eye(self.x.shape[1]) / self.deviations[:, None] ** 2
        return self.weights * (self.labels - risk), curvature, hessian


def cross_entropy(logits: Array, labels: Array) -> Array:
    return np.asarray(np.logaddexp(0, logits) - labels * logits)


def patient_mean(values: Array, weights: Array, patient: Array) -> tuple[Array, Array]:
    """The weighted mean of (..., rows) over its last axis, and that mean's variance with patients as the unit."""
    mean = values @ weights / weights.sum()
    deviations = (values - mean[..., None]) * weights / weights.sum()
    return mean, np.square(_by_patient(deviations.T, patient)[0]).sum(axis=0).T


def _by_patient(values: Array, patient: Array) -> tuple[Array, Array]:
    """The sums of (rows, ...) for each patient, and each row's place among those sums."""
    _, owner, counts = np.unique(patient, return_inverse=True, return_counts=True)
    return np.add.reduceat(values[np.argsort(owner, kind="stable")], np.cumsum(counts) - counts), owner
