"""Trains the vessel segmenter. A third of the way in, it derives a preference for thin vessels and has it tried."""

from dataclasses import replace
from typing import Any

import numpy as np

from glaucofed_common.errors import Failure, InputError
from glaucofed_common.messages import Arrays, Instruction, SumSpec
from glaucofed_common.modelfolder import Card, Model
from glaucofed_common.models.unet import UNet, initial_weights, is_per_kind, trained_kinds
from glaucofed_common.preferences import Preference
from glaucofed_common.settings.unet import IMAGE_KINDS, NO_PRIVACY, UnetTask, thin_key
from glaucofed_server.plans.base import Consortium, Outcome, Plan, Steps
from glaucofed_server.plans.training import train

PER_KIND = SumSpec((len(IMAGE_KINDS), 3), -1e6, 1e6)  # a count of images, and two sums over them
STRENGTH = 2.0  # extra weight on thin vessels, per unit that their recall falls short of thick vessels'
LEAST_GAIN = 0.01  # in recall of thin vessels
MOST_COST = 0.005  # in Dice


def plan(task: UnetTask, consortium: Consortium) -> Plan:
    if consortium.run.privacy:
        raise InputError(f"task '{task.name}': {NO_PRIVACY}")
    if not any("vessel_mask" in site.kinds for site in consortium.sites.values()):
        raise Failure(f"task '{task.name}' trained nothing: no site has masks; map `vessel_mask` in a source file")
    weights = initial_weights(task.width, consortium.run.seed)
    shares = {name: (len(IMAGE_KINDS), 1) for name in weights if is_per_kind(name)}
    preferred: dict[str, float] = {}
    trials: list[dict[str, Any]] = []
    if task.first_part:
        start = consortium.instruct("train", arrays=weights, values={"preferred": {}})
        weights = yield from train(start, task.first_part, shares=shares)
        if task.preferences:
            preferred, trials = yield from _prefer(consortium.instruct("survey", round=task.first_part, arrays=weights))
    rest = consortium.instruct("train", round=task.first_part, arrays=weights, values={"preferred": preferred})
    weights = yield from train(rest, task.rounds - task.first_part, shares=shares)

    _check_forward_pass(task, weights)
    card = Card(
        task=task,
        preference=Preference(version=int(bool(preferred)), training=preferred),
        synthetic=consortium.run.synthetic,
        details={"kinds": trained_kinds(weights)},
    )
    values = {"card": card.model_dump(mode="json")}
    yield consortium.instruct("finish", round=task.rounds, arrays=weights, values=values, final=True)
    return Outcome(Model(card, weights), {"preferences": trials})


def _prefer(survey: Instruction) -> Steps[tuple[dict[str, float], list[dict[str, Any]]]]:
    """The entries of `Preference.training` that helped on validation patients, and a record of each one tried."""
    totals = yield replace(survey, sums={"recall": PER_KIND})
    candidate = {
        thin_key(kind): round(float(STRENGTH * (thick - thin) / images), 2)
        for kind, (images, thin, thick) in zip(IMAGE_KINDS, totals.sums["recall"], strict=True)
        if thick - thin > LEAST_GAIN * images > 0
    }
    if not candidate:
        return {}, []
    totals = yield replace(survey, step="trial", values={"preferred": candidate}, sums={"effect": PER_KIND})
    kept, trials = {}, []
    for kind, (images, *sums) in zip(IMAGE_KINDS, totals.sums["effect"], strict=True):
        if images > 0 and (key := thin_key(kind)) in candidate:
            gain, dice = (round(float(total / images), 4) for total in sums)
            if gain >= LEAST_GAIN and dice >= -MOST_COST:
                kept[key] = candidate[key]
            record = {"form": "training", "subject": f"recall of thin vessels in {kind}s", "effect": gain}
            trials.append(record | {"kept": key in kept, "strength": candidate[key], "dice_change": dice})
    return kept, trials


def _check_forward_pass(task: UnetTask, weights: Arrays) -> None:
    network, line = UNet.load(weights), 3 * np.eye(32, dtype=np.float32)
    for kind in trained_kinds(weights):
        if not np.ptp(network.segment(line, kind)) > 0:
            raise Failure(f"task '{task.name}': the trained model's output is constant; lower `learning_rate`")
