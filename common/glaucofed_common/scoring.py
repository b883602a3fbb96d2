"""Scoring a biomarker model in numpy alone, so that a device and its site compute the same risk.

`values` are (rows, biomarkers) in the order of the card's `biomarkers` and in the catalogue's units, NaN where not
measured. A row's risk depends on that row alone.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.messages import Array, Arrays

if TYPE_CHECKING:
    from glaucofed_common.modelfolder import Model

LINEAR, INTERCEPT = "linear", "intercept"
INPUTS = "inputs"  # in the card's details: the network's inputs, in order. It reads those that have a scaling.
# A site's adaptation. SLOPE and OFFSET act on the network's log-odds; the rest run over the card's biomarkers.
SLOPE, OFFSET, MEAN, SD, EFFECTS = "site.slope", "site.offset", "site.mean", "site.sd", "site.effects"

Z_LIMIT = 4.0
RIDGE = 0.1
SOLVER_STEPS = 8
SOLVED_AT_ONCE = 1024  # rows: these stay in the processor's cache


def standardise(values: Array, mean: Array, sd: Array) -> Array:
    """Z-scores, bounded so that one wild value cannot decide a verdict. NaN stays NaN."""
    return np.asarray(np.clip((values - mean) / sd, -Z_LIMIT, Z_LIMIT))


def complete(z: Array, correlation: Array | None) -> Array:
    """Fill the NaN of (rows, inputs): with 0, or with ridge estimates from the rest of the row."""
    known = np.fmax(z, 0) + np.fmin(z, 0)  # five times as fast as `where` on scattered gaps
    if correlation is not None:
        for start in range(0, len(z), SOLVED_AT_ONCE):
            rows = np.s_[start : start + SOLVED_AT_ONCE]
            known[rows] += _estimates(known[rows].T.copy(), np.isnan(z[rows]).T.copy(), correlation).T
    return np.asarray(known)


def _estimates(known: Array, gaps: Array, correlation: Array) -> Array:
    """(inputs, rows), and 0 outside the gaps.

    Each row has its own gaps and so its own system of equations. Conjugate gradients solve them all at once, where a
    factorisation for each row would dominate the time of training.
    """
    present, system = (~gaps).astype(known.dtype), correlation + RIDGE * np.eye(len(known), dtype=known.dtype)
    solution, residual, direction = np.zeros_like(known), known, known.copy()
    error = _dot(residual, residual)
    for _ in range(SOLVER_STEPS):
        image = system @ direction * present
        step = error / (_dot(direction, image) + 1e-12)
        solution += step * direction
        residual -= step * image
        error, before = _dot(residual, residual), error
        direction *= error / (before + 1e-12)
        direction += residual
    return np.asarray(np.clip(correlation @ solution, -Z_LIMIT, Z_LIMIT) * gaps)


def _dot(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", left, right))


def network_inputs(model: "Model", values: Array) -> tuple[Array, Array]:
    """What the network is fed, with scaling and preference applied, and which of it was measured: (rows, inputs)."""
    card = model.card
    inputs = card.details[INPUTS]
    z = np.full((len(values), len(inputs)), np.nan)
    for column, name in enumerate(inputs):
        if scale := card.scaling.get(name):
            z[:, column] = values[:, card.biomarkers.index(name)]
            z[:, column] = standardise(z[:, column], np.array(scale.mean), np.array(scale.sd))
    correlation = card.preference.correlation(inputs) if card.preference.matrix else None
    return complete(z, correlation) * card.preference.factors(inputs), ~np.isnan(z)


def mlp_logits(weights: Arrays, fed: Array) -> Array:
    signal, layer = fed, 0
    while f"layer{layer}.weight" in weights:
        signal = np.maximum(signal, 0) if layer else signal
        signal = signal @ weights[f"layer{layer}.weight"] + weights[f"layer{layer}.bias"]
        layer += 1
    return np.asarray(signal[:, 0] + weights[INTERCEPT] + (fed @ weights[LINEAR] if LINEAR in weights else 0))


def adapted(weights: Arrays, logits: Array, values: Array) -> Array:
    """The network's log-odds (rows,) after the site's adaptation and calibration. The global model has none."""
    if SLOPE not in weights:
        return logits
    own = np.nan_to_num(standardise(values, weights[MEAN], weights[SD]))
    return np.asarray(weights[SLOPE] * logits + weights[OFFSET] + own @ weights[EFFECTS])


def sigmoid(logits: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))


def assessable(names: Sequence[str], values: Array) -> Array:
    """(rows,): whether a row has a measurement of the eye. Age or blood pressure counts only if `names` has no more."""
    ocular = np.array([name not in CATALOGUE or CATALOGUE[name].ocular for name in names], bool)
    return np.asarray((~np.isnan(values[:, ocular | ~ocular.any()])).any(axis=1))


def log_odds(model: "Model", values: Array) -> Array:
    """An MLP's log-odds of glaucoma, (rows,); NaN where a row is not `assessable`."""
    logits = adapted(model.weights, mlp_logits(model.weights, network_inputs(model, values)[0]), values)
    return np.where(assessable(model.card.biomarkers, values), logits, np.nan)


def reading_values(model: "Model", reading: Mapping[str, float]) -> Array:
    """One eye's biomarkers by name, as `values` of one row. Names that the model does not read are ignored."""
    return np.array([[reading.get(name, np.nan) for name in model.card.biomarkers]], float)


def score(model: "Model", reading: Mapping[str, float]) -> float | None:
    """An MLP's risk for one eye; None if the reading is not `assessable`."""
    risk = float(sigmoid(log_odds(model, reading_values(model, reading)))[0])
    return None if np.isnan(risk) else risk


def contributions(model: "Model", reading: Mapping[str, float]) -> dict[str, float]:
    """Per measured biomarker, largest first: an MLP's log-odds less what they would be with its average value."""
    values = reading_values(model, reading)
    names = model.card.biomarkers
    measured = np.flatnonzero(~np.isnan(values[0]) & assessable(names, values))
    altered = values.repeat(len(measured), axis=0)
    for row, column in enumerate(measured):
        scale = model.card.scaling.get(names[column])
        altered[row, column] = scale.mean if scale else model.weights[MEAN][column]
    changes = log_odds(model, values) - log_odds(model, altered)
    return {names[measured[row]]: float(changes[row]) for row in np.argsort(-np.abs(changes), kind="stable")}
