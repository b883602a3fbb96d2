"""Penalised logistic regression, with each patient's held-out coefficients in closed form."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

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
    offset: Array  # (rows,) log-odds that the coefficients add to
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
        _, owner = np.unique(patient, return_inverse=True)
        by_patient = sparse.csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))))
        held_out = []
        for fitted, residual, curvature, hessian in zip(coefficients, *self._derivatives(coefficients), strict=True):
            gradient = by_patient @ (residual[:, None] * self.x)
            step = gradient @ np.linalg.inv(hessian)
            own = by_patient @ (curvature * np.square((step[owner] * self.x).sum(axis=1)))
            leverage = own / ((step * gradient).sum(axis=1) + 1e-12)
            held_out.append(fitted - (step / np.maximum(1 - leverage, 0.01)[:, None])[owner])
        return np.array(held_out)

    def _derivatives(self, coefficients: Array) -> tuple[Array, Array, Array]:
        risk = sigmoid(self.offset + coefficients @ self.x.T)
        curvature = self.weights * risk * (1 - risk)
        hessian = (self.x.T * curvature[:, None]) @ self.x + np.eye(self.x.shape[1]) / self.deviations[:, None] ** 2
        return self.weights * (self.labels - risk), curvature, hessian


def cross_entropy(logits: Array, labels: Array) -> Array:
    return np.asarray(np.logaddexp(0, logits) - labels * logits)


def patient_mean(values: Array, weights: Array, patient: Array) -> tuple[Array, Array]:
    """The weighted mean of (..., rows) over its last axis, and that mean's variance with patients as the unit."""
    _, owner = np.unique(patient, return_inverse=True)
    by_patient = sparse.csr_array((weights / weights.sum(), (np.arange(len(owner)), owner)))
    mean = values @ weights / weights.sum()
    deviations = (values - mean[..., None]).reshape(-1, len(owner)) @ by_patient
    return mean, np.square(deviations).sum(axis=1).reshape(mean.shape)
