"""Trains the CNN-LSTM. The server fetches the pretrained backbone and hands it out, so a site needs no internet."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from glaucofed_common.errors import Failure, InputError
from glaucofed_common.messages import Array, Arrays, Instruction, SumSpec
from glaucofed_common.modelfolder import Card, Model, digest
from glaucofed_common.models.cnn_lstm import CnnLstm, moments, moments_spec, probes, scaling
from glaucofed_common.models.cnn_lstm_heads import Visits
from glaucofed_common.models.hardware import device, seeded
from glaucofed_common.preferences import Preference
from glaucofed_common.settings.cnn_lstm import COMPARED, NO_PRIVACY, SEGMENTER, SPATIAL_PRIOR, CnnLstmTask, Variant
from glaucofed_common.settings.unet import UnetTask
from glaucofed_server.plans.base import Consortium, Outcome, Plan, Steps
from glaucofed_server.plans.training import train

LEAST_GAIN = 0.01  # in AUC on validation patients, to keep the spatial prior
PROBES = 24


@dataclass
class _Trainings:
    """One task's trainings. They start from the same weights, and their rounds are numbered on."""

    network: CnnLstm
    start: Instruction
    round: int = 0

    def run(self, variant: Variant) -> Steps[dict[str, Array]]:
        values = {**self.start.values, **variant.model_dump()}
        first = replace(self.start, step="train", round=self.round, values=values)
        self.round += first.task.rounds
        weights = yield from train(first, first.task.rounds, limit=4.0)
        _check_forward_pass(self.network, weights, variant.prior)
        return weights

    def validate(self, variant: Variant, weights: Arrays) -> Steps[float | None]:
        """The mean AUC within sites, or None where no site may tell it."""
        values, sums = {**self.start.values, **variant.model_dump()}, {"auc": SumSpec((2,), 0, 1)}
        totals = yield replace(self.start, step="validate", round=self.round, values=values, arrays=weights, sums=sums)
        total, sites = totals.sums["auc"]
        return float(total / sites) if sites > 0.5 else None


def plan(task: CnnLstmTask, consortium: Consortium) -> Plan:
    if consortium.run.privacy and task.tune:
        raise InputError(f"task '{task.name}': {NO_PRIVACY}")
    if consortium.run.privacy and task.compare_endpoints:
        raise InputError(f"task '{task.name}': compare_endpoints: differential privacy would withhold the comparison")
    network = _pretrained(task, consortium.run.seed)
    segmenter, details = _segmenter(consortium) if task.tries_prior else ({}, {})
    backbone = network.weights()
    fixed = {name: array for name, array in (backbone | segmenter).items() if not name.startswith("head.")}
    details["frozen_hash"] = digest(fixed)  # names a site's cache of features
    start = consortium.instruct("statistics", frozen=backbone | segmenter, values=details)
    arrays = network.trained() | (yield from _scaling(network, start, task))
    trainings = _Trainings(network, replace(start, arrays=arrays))

    variant = Variant(endpoint=task.endpoint)
    weights = yield from trainings.run(variant)
    trials: list[dict[str, Any]] = []
    if task.tries_prior and (without := (yield from trainings.validate(variant, weights))) is not None:
        candidate = Variant(endpoint=task.endpoint, prior=True)
        tried = yield from trainings.run(candidate)
        effect = round(((yield from trainings.validate(candidate, tried)) or 0) - without, 4)
        if effect >= LEAST_GAIN:
            variant, weights = candidate, tried
        trials.append({"form": "matrix", "subject": "features along vessels", "effect": effect, "kept": variant.prior})
    others: dict[str, Array] = {}
    for endpoint in COMPARED if task.compare_endpoints else ():
        if endpoint != task.endpoint:
            other = yield from trainings.run(Variant(endpoint=endpoint, prior=variant.prior))
            others |= {f"{endpoint}/{name}": array for name, array in other.items()}

    preference = Preference(version=1, matrix=SPATIAL_PRIOR) if variant.prior else Preference()
    card = Card(task=task, preference=preference, synthetic=consortium.run.synthetic, details=details)
    values = {**details, "card": card.model_dump(mode="json")}
    yield replace(start, step="finish", round=trainings.round, arrays=weights | others, values=values, final=True)
    return Outcome(Model(card, backbone | weights | (segmenter if variant.prior else {})), {"preferences": trials})


def _pretrained(task: CnnLstmTask, seed: int) -> CnnLstm:
    try:
        with seeded(seed):
            return CnnLstm(task, "pretrained")
    except (OSError, RuntimeError) as error:
        raise Failure(
            f"task '{task.name}': the pretrained weights of {task.backbone} could not be fetched ({error}); "
            "the server needs huggingface.co once, or a copy of its cache in HF_HOME"
        ) from None


def _segmenter(consortium: Consortium) -> tuple[dict[str, Array], dict[str, Any]]:
    """The weights and size of the run's latest vessel segmenter. Without one, sites use the ridge filter."""
    for outcome in reversed(list(consortium.earlier.values())):
        if (model := outcome.model) and isinstance(model.card.task, UnetTask):
            weights = {SEGMENTER + name: array for name, array in model.weights.items()}
            return weights, {"segmenter_size": model.card.task.size}
    return {}, {}


def _scaling(network: CnnLstm, start: Instruction, task: CnnLstmTask) -> Steps[dict[str, Array]]:
    """From the sites' features. Where every site withholds them, as under differential privacy, from drawings."""
    if task.recipe == "paper":
        return {}
    totals = yield replace(start, sums={"moments": moments_spec(network.channels)})
    if totals.sums["moments"].any():
        return scaling(totals.sums["moments"])
    return scaling(moments(_probe_features(network, PROBES).cpu().numpy()))


@torch.no_grad()
def _probe_features(network: CnnLstm, count: int) -> torch.Tensor:
    return network.pool(network.maps(probes(count, network.task.size)))


@torch.no_grad()
def _check_forward_pass(network: CnnLstm, weights: Arrays, prior: bool) -> None:
    network.load(weights)
    visits = Visits(_probe_features(network, 3), (1, 2), torch.tensor([0.0, 0.0, 1.0], device=device()))
    logits = network.head(visits, prior).logits.cpu().numpy()
    if not np.isfinite(logits).all() or np.ptp(logits) == 0:
        raise Failure(
            f"task '{network.task.name}': the trained model's output is constant or not a number; "
            "lower `learning_rate` or `server_rate`"
        )
