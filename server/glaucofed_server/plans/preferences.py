"""The controller's side of preferences for biomarker models: derive candidates from sums, then judge their trial."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from glaucofed_common.messages import Array, Arrays, SumSpec
from glaucofed_common.stack import MATRIX, TOGETHER, TRAINING, WEIGHT, Forms, Layout, Setup
from glaucofed_server.plans.base import Outcome

LARGE = 1e9
HETEROGENEITY_LEVEL = 0.01  # of Cochran's Q
LEAST_FACTOR, LARGEST_FACTOR = 0.05, 3.0
# What a variant must win by, in cross-entropy and in standard errors. The matrix only fills gaps, while the other forms
# discard information that a hospital outside the consortium may need.
MATRIX_MARGIN, OTHER_MARGIN = (0.001, 0.0), (0.01, 1.0)
DISPLACING = 2.0  # standard errors against another preference: of several challengers, one is often lucky
LEAST_EIGENVALUE = 0.02
COMPLETION_SWEEPS = 4


def survey_sums(layout: Layout) -> dict[str, SumSpec]:
    members, inputs = layout.members, len(layout.inputs)
    return {
        "products": SumSpec((2, members, inputs, inputs), -LARGE, LARGE),  # patients; patients x correlation
        "effects": SumSpec((6, members, inputs), -LARGE, LARGE),  # 1, d, w, w d, w d^2, w^2: effect d, precision w
        "importance": SumSpec((3, members, inputs), -LARGE, LARGE),  # n; n x rise in loss; n^2 x its variance
    }


def trial_sums(layout: Layout) -> dict[str, SumSpec]:
    """A site's share; share x the fall in validation loss from one variant to another; share^2 x its variance."""
    return {"trial": SumSpec((3, len(layout.variants), len(layout.variants), layout.members), -1e4, 1e4)}


def derive(setup: Setup, sums: Arrays, together: tuple[tuple[str, ...], ...], allowed: Forms) -> Setup:
    """Add the candidates, and a variant for each form that has one, and for all of them at once."""
    setup = replace(
        setup,
        correlation=correlations(*sums["products"]).round(3).astype(np.float32),
        scramble=disagreement(*sums["effects"]).round(3),
        factors=importance(*sums["importance"]).round(3),
    )
    offered = {
        MATRIX: (setup.correlation != np.eye(len(setup.layout.inputs))).any(),
        TRAINING: setup.scramble.any(),
        WEIGHT: (setup.factors != 1).any(),
        TOGETHER: bool(together) and setup.patients.any(),
    }
    forms = tuple(form for form in offered if offered[form] and form in allowed)
    variants = ((), *((form,) for form in forms), *([forms] if len(forms) > 1 else []))
    return replace(setup, layout=setup.layout.model_copy(update={"variants": variants, "together": together}))


def correlations(patients: Array, products: Array) -> Array:
    """(members, inputs, inputs), positive definite.

    Two biomarkers that no site holds together are taken as independent given the others (the completion with the
    largest determinant), so a chain of sites can link a field index to a sector of the nerve fibre layer.
    """
    size = patients.shape[-1]
    identity = np.eye(size)
    seen = (patients > 0) & (identity == 0)
    measured = np.where(seen, products / (patients + size / 2), identity)  # few patients shrink it towards 0
    matrix = _definite(measured)
    for column in np.tile(np.flatnonzero((seen.sum(axis=1) < size - 1).any(axis=0)), COMPLETION_SWEEPS):
        known = seen[:, column]
        system = np.where(known[:, :, None] & known[:, None], matrix, identity) + LEAST_EIGENVALUE * identity
        slopes = np.linalg.solve(system, (measured[:, column] * known)[..., None])
        filled = np.where(known | (identity[column] == 1), measured[:, column], (matrix @ slopes)[..., 0].clip(-1, 1))
        matrix[:, column], matrix[:, :, column] = filled, filled
    return _definite(matrix)


def _definite(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    matrix = (vectors * np.maximum(values, LEAST_EIGENVALUE)[:, None]) @ vectors.transpose(0, 2, 1)
    deviations = np.sqrt(np.diagonal(matrix, axis1=1, axis2=2))
    return np.asarray(matrix / (deviations[:, :, None] * deviations[:, None]))


def disagreement(sites: Array, total: Array, precision: Array, first: Array, second: Array, squared: Array) -> Array:
    """The chance of scrambling, where Cochran's Q says that sites disagree on a biomarker's effect.

    It is 0 until the variance between sites (DerSimonian and Laird's estimate) exceeds the square of their mean effect,
    so an effect that only varies in size is left alone.
    """
    several = sites > 1.5
    precision = np.where(several, precision, 1)
    q = np.maximum(second - first**2 / precision, 0)
    between = np.maximum(q - (sites - 1), 0) / np.where(several, precision - squared / precision, 1)
    share = between / (between + (total / np.maximum(sites, 1)) ** 2 + 1e-12)
    differs = several & (chdtrc(np.maximum(sites - 1, 1), q) < HETEROGENEITY_LEVEL)
    return np.where(differs, np.clip(4 * (share - 0.5), 0, 1), 0.0)


def importance(patients: Array, rise: Array, variance: Array) -> Array:
    """Factors around 1, from the rise in held-out loss when a biomarker is hidden. One not surveyed keeps 1."""
    surveyed = patients > 0
    count = np.where(surveyed, patients, 1)
    evident = np.maximum(rise - 0.5 * np.sqrt(np.maximum(variance, 0)), 0) / count
    largest = evident.max(axis=1, keepdims=True)
    factors = np.clip(2 * evident / np.maximum(largest, 1e-12), LEAST_FACTOR, 1)
    factors *= np.sqrt(surveyed.sum(axis=1) / np.maximum((surveyed * factors**2).sum(axis=1), 1e-12))[:, None]
    return np.where(surveyed & (largest > 0), np.minimum(factors, LARGEST_FACTOR), 1.0)


def associated(earlier: Mapping[str, Outcome], inputs: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    """The groups of inputs that the latest relation graph links."""
    graphs = [outcome.details["graph"] for outcome in earlier.values() if outcome.details.get("graph")]
    groups = [tuple(name for name in group if name in inputs) for graph in graphs[-1:] for group in graph["associated"]]
    return tuple(group for group in groups if len(group) > 1)


@dataclass(frozen=True)
class Verdict:
    gain: Array  # (variants, members): the fall in validation loss, as the mean over sites
    promoted: Array  # (members,): the variant of the global model


def judge(layout: Layout, sums: Arrays) -> Verdict:
    """Each variant in turn challenges the best so far, starting from the plain one. Those that lose are withdrawn."""
    share, gain, variance = sums["trial"]
    share = np.where(share > 0, share, 1)
    gain, error = gain / share, np.sqrt(np.maximum(variance, 0)) / share
    best, members = np.zeros(layout.members, np.int64), np.arange(layout.members)
    for variant, forms in enumerate(layout.variants):
        least, errors = MATRIX_MARGIN if forms == (MATRIX,) else OTHER_MARGIN
        needed = np.where(best > 0, DISPLACING, errors) * error[best, variant, members]
        wins = gain[best, variant, members] > np.maximum(least, needed)
        best = np.where(wins, variant, best)
    return Verdict(gain[0], best)


def account(setup: Setup, verdict: Verdict) -> list[dict[str, Any]]:
    """What became of each candidate of the published model, for the report."""
    entries = []
    for variant, forms in enumerate(setup.layout.variants):
        preference = setup.preference(-1, variant)
        grouped = [name for group in preference.together for name in group]
        subjects = sorted({*preference.matrix, *preference.training, *preference.weight, *grouped})
        if subjects:
            entries.append(
                {
                    "form": " + ".join(forms),
                    "subject": ", ".join(subjects),
                    "effect": round(float(verdict.gain[variant, -1]), 4),
                    "kept": bool(verdict.promoted[-1] == variant),
                }
            )
    return entries
