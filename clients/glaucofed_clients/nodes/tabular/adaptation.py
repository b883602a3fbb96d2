"""A site's adaptation and calibration: a logistic regression that has the global model as its prior."""

from dataclasses import dataclass

import numpy as np

from glaucofed_clients.nodes.tabular.regression import Regression, cross_entropy
from glaucofed_clients.nodes.tabular.statistics import moments
from glaucofed_clients.nodes.tabular.study import Study
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.scoring import EFFECTS, MEAN, OFFSET, SD, SLOPE, standardise

# Priors, from following the global model to ignoring it. The slope multiplies the global model's log-odds.
SLOPES = np.array([1.0, 0.5, 0.5, 0.0])
SLOPE_DEVIATIONS = np.array([0.3, 0.3, 0.4, 0.01])
EFFECT_DEVIATIONS = np.array([0.3, 1.1, 2.2, 2.0])  # of the site's own effects, as the length of their vector
TEMPER = 0.5  # the held-out losses are noisy, so they count half
FLATTERY = 2.0  # the held-out loss favours the global model, which has trained on these patients
CAUTION = 6.0  # against leaving the global model, per biomarker that each patient would have to pin down
OFFSET_DEVIATIONS = np.array([0.7, 1.5, 1.5, 2.0])


@dataclass(frozen=True)
class Local:
    """One member's training rows, in the site's own z-scores."""

    mean: Array  # (names,)
    sd: Array
    used: Array  # (names,) bool: measured and not constant
    z: Array  # (all rows, used); 0 where not measured


def local_scale(study: Study, member: int) -> Local:
    rows, values = study.training[member], study.values(member)
    count, total, squares = moments(values[rows], study.table.weights(rows)[rows])
    mean = total / np.maximum(count, 1e-9)
    variance = squares / np.maximum(count, 1e-9) - mean**2
    used = variance > 1e-12 * mean**2
    sd = np.sqrt(np.where(used, variance, 1))
    return Local(mean, sd, used, np.nan_to_num(standardise(values, mean, sd))[:, used])


def adapt(study: Study, member: int, logits: Array, factors: Array) -> Arrays:
    """The tensors that `scoring.adapted` reads, over the table's names; none without both classes to learn from.

    One fit is made under each prior, and they are averaged by how well they predict held-out patients. So a site with
    few patients leans on the global model, and one with many is free of it. `factors` is the weight preference.
    """
    table, rows = study.table, study.training[member] & study.sampled
    if not table.has_both_classes(rows):
        return {}
    local = local_scale(study, member)
    labels, weights = table.labels[rows], table.weights(rows)[rows]
    centre = np.average(logits[rows], weights=weights)
    x = np.column_stack([np.ones(len(labels)), logits[rows] - centre, local.z[rows]])
    own = factors[local.used] ** SLOPES[:, None]  # a prior follows the preference as far as it follows the model
    own *= EFFECT_DEVIATIONS[:, None] / np.linalg.norm(own, axis=1, keepdims=True).clip(min=1e-9)
    deviations = np.c_[OFFSET_DEVIATIONS, SLOPE_DEVIATIONS, own]
    expected = np.outer(SLOPES, x[:, 1]) + centre
    regression = Regression(x, labels, weights, expected, deviations)
    fits = regression.fit()
    losses = cross_entropy(expected + (regression.held_out(fits, table.patient[rows]) * x).sum(-1), labels) @ weights
    fits[:, 1] += SLOPES
    doubt = TEMPER * losses + (1 - SLOPES) * (CAUTION * local.used.sum() / table.patients(rows) - FLATTERY)
    fit = np.average(fits, axis=0, weights=np.exp(doubt.min() - doubt))
    offset, slope = fit[0] + (1 - fit[1]) * centre, fit[1]
    effects = np.zeros(len(table.names))
    effects[local.used] = fit[2:]
    tensors = {SLOPE: slope, OFFSET: offset, MEAN: local.mean, SD: local.sd, EFFECTS: effects}
    return {name: np.asarray(tensor) for name, tensor in tensors.items()}


def baseline(study: Study, member: int) -> Array:
    """(rows,) log-odds of an ordinary logistic regression on this site alone, as scikit-learn's default fits it."""
    table, rows = study.table, study.training[member]
    if not table.has_both_classes(rows):
        return np.full(len(rows), np.nan)
    x = np.column_stack([np.ones(len(rows)), local_scale(study, member).z])
    ones, deviations = np.ones(rows.sum()), np.array([[1e3, *np.ones(x.shape[1] - 1)]])
    return np.asarray(x @ Regression(x[rows], table.labels[rows], ones, 0 * ones, deviations).fit()[0])
