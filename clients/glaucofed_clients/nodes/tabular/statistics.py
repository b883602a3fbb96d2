"""The sums from which the controller derives scaling and candidate preferences. Its plans give their layout."""

import numpy as np

from glaucofed_clients.nodes.tabular.regression import Regression, cross_entropy, patient_mean
from glaucofed_clients.nodes.tabular.study import Study, behind
from glaucofed_common.messages import Array, Sum
from glaucofed_common.stack import Layout, Setup

LARGEST_EFFECT = 10.0
MOST_PATIENTS = 10_000  # precision stops growing here, which keeps its square in range


def moments(values: Array, weights: Array) -> Array:
    """(3, columns): the weight, sum and sum of squares of what was measured."""
    known = np.nan_to_num(values)
    return np.array([weights @ ~np.isnan(values), weights @ known, weights @ known**2])


def label_sums(study: Study, rows: Array) -> Array:
    """The weight of the labelled rows, and of the positive ones."""
    weights = study.table.weights(rows & study.table.labelled)
    return np.array([weights.sum(), weights @ (study.table.labels == 1)])


def own_setup(study: Study, layout: Layout) -> Setup:
    """The setup from this study's training patients alone."""
    inputs = len(layout.inputs)
    sums = [moments(study.values(m)[:, :inputs], study.table.weights(~study.test[m])) for m in study.members]
    labels = [label_sums(study, rows) for rows in study.training]
    return Setup.from_sums(layout, np.stack(sums, axis=1), np.stack(labels, axis=1), study.holders[0, :, :inputs])


def scaling_sums(study: Study, inputs: int) -> dict[str, Sum]:
    table, everyone = study.table, np.ones(len(study.origin), bool)
    sums, labels, holders, learners, labelled = [], [], [], [], []
    for member in study.members:
        parts = study.counted(member, everyone)
        values = study.values(member)[:, :inputs]
        sums.append(moments(values, table.weights(parts[0])))
        labels.append(label_sums(study, parts[0]))
        holders.append([table.holders(~np.isnan(values) & rows[:, None]) for rows in parts])
        learners.append([table.holders(~np.isnan(values) & (rows & table.labelled)[:, None]) for rows in parts])
        labelled.append([[table.patients(part) for part in table.classes(rows)] for rows in parts])
    fraction, whole = np.modf(np.stack(sums, axis=1))
    return {
        "moments/whole": Sum(whole, behind(holders)),
        "moments/fraction": Sum(fraction, behind(holders)),
        "labels": Sum(np.stack(labels, axis=1), behind(labelled).min(axis=1)),
        "patients": Sum(np.array(learners)[:, 0] * study.teaches(study.training)[:, None], behind(learners)),
    }


def survey_sums(study: Study, setup: Setup) -> dict[str, Sum]:
    """No validation patient is in these, so that the trial is fair. Correlations need no labels."""
    table = study.table
    products, pairs, effects, importance, holders = [], [], [], [], []
    for member in study.members:
        z = study.z(setup, member).astype(float)
        present = ~np.isnan(z)
        inside, outside = study.counted(member, ~study.validation[member])
        pairs.append([_pairs(study, present, rows) for rows in (inside, outside)])
        products.append(_correlations(z, table.weights(inside), pairs[-1][0]))

        classes = [table.classes(rows) for rows in (inside, outside)]
        holders.append([[table.holders(present & part[:, None]) for part in parts] for parts in classes])
        inside = inside & table.labelled
        patients = np.minimum(table.holders(present & inside[:, None]), MOST_PATIENTS)
        effects.append(_effects(z[inside], table.labels[inside], table.weights(inside)[inside], patients))
        importance.append(
            _importance(study, z, inside, patients) if table.has_both_classes(inside) else np.zeros((3, z.shape[1]))
        )
    rarer = behind(holders).min(axis=1)  # these sums compare the classes, so each class must reach the minimum
    return {
        "products": Sum(np.stack(products, axis=1), behind(pairs)),
        "effects": Sum(np.stack(effects, axis=1), rarer),
        "importance": Sum(np.stack(importance, axis=1), rarer),
    }


def _pairs(study: Study, present: Array, rows: Array) -> Array:
    """(inputs, inputs): no more than the distinct patients who have both biomarkers in one examination."""
    patient = study.table.patient[rows]
    return np.asarray(((present[rows].T / np.bincount(patient)[patient]) @ present[rows]).round(6))


def _correlations(z: Array, weights: Array, patients: Array) -> Array:
    """Within this site, so that an offset between devices makes no correlation."""
    count, total, _ = moments(z, weights)
    centred = np.nan_to_num(z - total / np.maximum(count, 1e-9))
    squares = (centred.T**2 * weights) @ ~np.isnan(z)
    correlation = (centred.T * weights) @ centred / np.sqrt(squares * squares.T + 1e-12)
    return np.array([patients, patients * correlation])


def _effects(z: Array, labels: Array, weights: Array, patients: Array) -> Array:
    """Each biomarker's standardised difference between the classes, which does not depend on what else a site has."""
    healthy, ill = (moments(z, weights * (labels == label)) for label in (0, 1))
    with np.errstate(invalid="ignore", divide="ignore"):
        count = healthy[0] + ill[0]
        within = sum(part[2] - part[1] ** 2 / part[0] for part in (healthy, ill)) / count
        effect = np.clip((ill[1] / ill[0] - healthy[1] / healthy[0]) / np.sqrt(within), -LARGEST_EFFECT, LARGEST_EFFECT)
        precision = patients / (count**2 / (healthy[0] * ill[0]) + effect**2 / 2)
    terms = [np.ones_like(effect), effect, precision, precision * effect, precision * effect**2, precision**2]
    return np.where(np.isfinite(effect), terms, 0)


def _importance(study: Study, z: Array, rows: Array, patients: Array) -> Array:
    """The rise in held-out loss when a biomarker is hidden from a ridge regression that this site trains apart."""
    table, held = study.table, patients > 0
    labels, weights, patient = table.labels[rows], table.weights(rows)[rows], table.patient[rows]
    measured = z[rows][:, held]
    x = np.column_stack([np.nan_to_num(measured - np.nanmean(measured, axis=0)), np.ones(len(labels))])
    deviations = np.array([[*np.full(held.sum(), held.sum() ** -0.5), 3.0]])
    regression = Regression(x, labels, weights, np.zeros(len(labels)), deviations)
    terms = regression.held_out(regression.fit(), patient)[0] * x
    logits = terms.sum(axis=1)
    rises = cross_entropy(logits - terms.T[:-1], labels) - cross_entropy(logits, labels)
    rise, variance = patient_mean(rises, weights, patient)
    sums = np.zeros((3, len(held)))
    sums[:, held] = [patients[held], patients[held] * rise, patients[held] ** 2 * variance]
    return sums
