"""Fusion: joins whichever nodes' risks an eye has.

A node's evidence is its log-odds less the log-odds of the prevalence. The fused log-odds are those of the prevalence
plus each evidence times its node's weight. An absent node adds nothing, so whether it was measured predicts nothing,
and a node that stands alone passes through unchanged.
"""

from collections.abc import Mapping

import numpy as np
from pydantic import Field
from scipy.special import expit, logit

from glaucofed_common.config import Name
from glaucofed_common.messages import Array
from glaucofed_common.modelfolder import Card, Model
from glaucofed_common.preferences import Preference
from glaucofed_common.runfile import Task

SUREST = 1e-3  # risks are kept this far from 0 and 1
PRIOR = 4.0  # how strongly weights are drawn to 1, as the precision of a normal prior
HEAVIEST = 3.0


class FusionTask(Task):
    inputs: tuple[Name, ...] | None = None  # earlier tasks; None: the first of each node that gives a risk
    rounds: int = Field(4, ge=1, le=50)


def evidence(risks: Array, centre: float) -> Array:
    """(rows, inputs), zero where a risk is NaN."""
    return np.asarray(np.nan_to_num(logit(np.clip(risks, SUREST, 1 - SUREST)) - centre))


def joint(risks: Array) -> Array:
    """The rows that have two risks or more."""
    return np.asarray(np.isfinite(risks).sum(axis=1) > 1)


def fuse(risks: Array, centre: float, weights: Array) -> Array:
    """(rows, inputs) to (rows,); NaN where a row has no risk at all."""
    fused = expit(centre + evidence(risks, centre) @ weights)
    return np.asarray(np.where(joint(risks), fused, np.fmax.reduce(risks, axis=1)))


def slopes(risks: Array, labels: Array, share: Array, centre: float, weights: Array) -> tuple[Array, Array]:
    """The gradient and the Hessian of the summed log loss. `share` makes each patient count once."""
    terms = evidence(risks, centre)
    fused = expit(centre + terms @ weights)
    return terms.T @ (share * (fused - labels)), (terms.T * (share * fused * (1 - fused))) @ terms


def newton_step(weights: Array, gradient: Array, hessian: Array) -> Array:
    step = np.linalg.solve(hessian + PRIOR * np.eye(len(weights)), gradient + PRIOR * (weights - 1))
    return np.asarray(np.clip(weights - np.clip(step, -0.5, 0.5), 0, HEAVIEST))


def log_odds(positives: float, patients: float) -> float:
    return float(logit((positives + 1) / (patients + 2)))


def bundle(task: Task, inputs: Mapping[str, Model], centre: float, weights: Mapping[str, float]) -> Model:
    """One model folder that holds its inputs whole. Empty `weights` give each input a weight of 1."""
    card = Card(
        task=task,
        biomarkers=tuple(sorted({name for model in inputs.values() for name in model.card.biomarkers})),
        preference=Preference(version=int(bool(weights)), weight=dict(weights)),
        synthetic=any(model.card.synthetic for model in inputs.values()),
        details={"inputs": {name: model.card.model_dump(mode="json") for name, model in inputs.items()}},
    )
    tensors = {f"{name}/{key}": tensor for name, model in inputs.items() for key, tensor in model.weights.items()}
    return Model(
        card, tensors | {"centre": np.array([centre]), "weights": np.array([weights.get(n, 1.0) for n in inputs])}
    )


def unbundle(model: Model) -> dict[str, Model]:
    return {
        name: Model(
            Card.model_validate(card),
            {key.removeprefix(f"{name}/"): value for key, value in model.weights.items() if key.startswith(f"{name}/")},
        )
        for name, card in model.card.details["inputs"].items()
    }
