"""Fits each node's weight in the fused verdict, by Newton's method on sums over validation patients."""

import numpy as np

from glaucofed_common.errors import Failure, suggest
from glaucofed_common.messages import SumSpec
from glaucofed_common.modelfolder import Model
from glaucofed_common.models.fusion import FusionTask, bundle, log_odds, newton_step
from glaucofed_server.plans.base import Consortium, Outcome, Plan

MOST = 1e9


def plan(task: FusionTask, consortium: Consortium) -> Plan:
    inputs = _inputs(task, consortium)
    count, values = len(inputs), {"inputs": list(inputs)}
    sums = {"gradient": SumSpec((count,), -MOST, MOST), "hessian": SumSpec((count, count), -MOST, MOST)}
    weights = np.ones(count)
    for number in range(1, task.rounds + 1 if task.preferences else 1):
        totals = yield consortium.instruct("weigh", round=number, values=values, arrays={"weights": weights}, sums=sums)
        weights = newton_step(weights, totals.sums["gradient"], totals.sums["hessian"])

    sums = {"labels": SumSpec((2,), 0, MOST), "effect": SumSpec((), -MOST, MOST), "tried": SumSpec((), 0, MOST)}
    totals = yield consortium.instruct("finish", values=values, arrays={"weights": weights}, sums=sums, final=True)
    effect = float(totals.sums["effect"] / max(float(totals.sums["tried"]), 1))
    preferred = dict(zip(inputs, weights.tolist(), strict=True)) if effect > 0 else {}
    trial = {"form": "weight", "subject": ", ".join(inputs), "effect": effect, "kept": effect > 0}
    model = bundle(task, inputs, log_odds(*totals.sums["labels"]), preferred)
    return Outcome(model, {"preferences": [trial] if task.preferences else []})


def _inputs(task: FusionTask, consortium: Consortium) -> dict[str, Model]:
    models = {name: outcome.model for name, outcome in consortium.earlier.items() if outcome.model}
    usable = {name: model for name, model in models.items() if model.card.task.kind.predict}
    first_of_node = {model.card.task.node: name for name, model in reversed(usable.items())}
    names = task.inputs or [name for name in usable if name in first_of_node.values()]
    for name in names:
        if name not in usable:
            raise Failure(f"task '{task.name}': inputs: no earlier task '{name}' gives a risk; {suggest(name, usable)}")
    if len(names) < 2:
        raise Failure(f"task '{task.name}' trained nothing: fusion needs two earlier tasks that give a risk")
    return {name: usable[name] for name in names}
