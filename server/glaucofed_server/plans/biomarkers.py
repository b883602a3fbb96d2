"""The plan of every biomarker model: scale, derive and try preferences, train, then let each site adapt and score."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from glaucofed_common import stack
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.errors import Failure
from glaucofed_common.messages import Array, Arrays, Instruction
from glaucofed_common.modelfolder import Model
from glaucofed_common.models.network import Parameter, build, check_forward, initial_weights, parameters_of
from glaucofed_common.settings.biomarkers import BiomarkerTask
from glaucofed_common.stack import Layout, Setup
from glaucofed_server.plans import preferences
from glaucofed_server.plans.base import Consortium, Outcome, Plan, Steps
from glaucofed_server.plans.scaling import scale
from glaucofed_server.plans.training import train

CHANGE_LIMIT = 4.0
TRIAL_SHARE = 0.6  # of the rounds: these leave out the validation patients, and the rest train on them too


@dataclass(frozen=True)
class Briefing:
    """What goes with every instruction once the setup is known."""

    consortium: Consortium
    setup: Setup

    @cached_property
    def _frozen(self) -> Arrays:
        return self.setup.arrays()

    def instruct(self, step: str, **fields: Any) -> Instruction:
        values = {**stack.layout_values(self.setup.layout), **fields.pop("values", {})}
        return self.consortium.instruct(step, values=values, frozen=self._frozen, **fields)


@dataclass(frozen=True)
class Fit:
    """A trained stack, before the sites have adapted it."""

    briefing: Briefing
    weights: Arrays
    trained: Array  # (inputs,): those from which the published member learned
    verdict: preferences.Verdict
    tried: Arrays = field(default_factory=dict)  # the weights at the trial

    @property
    def setup(self) -> Setup:
        return self.briefing.setup

    def instruct(self, step: str, **fields: Any) -> Instruction:
        """An instruction that carries the setup and the trained weights."""
        arrays = {**self.weights, **fields.pop("arrays", {})}
        return self.briefing.instruct(step, arrays=arrays, round=self.briefing.consortium.task.rounds, **fields)


def plan(task: BiomarkerTask, consortium: Consortium) -> Plan:
    return (yield from finish((yield from train_model(consortium))))


def lay_out(consortium: Consortium) -> Layout:
    """Under differential privacy each further member would spend budget, so there is one."""
    task, held = _task(consortium), consortium.biomarkers
    inputs = task.inputs(held, CATALOGUE)
    if not inputs:
        wanted = ", ".join(task.biomarkers) if task.biomarkers else f"a biomarker of the {task.node} node"
        raise Failure(f"task '{task.name}' trained nothing: no site has enough patients with {wanted}")
    stacked = not consortium.run.privacy
    return Layout(
        inputs=inputs,
        folds=task.folds,
        repeats=task.repeats if task.cross_validation and stacked else 0,
        left_out=tuple(consortium.sites) if task.leave_one_site_out and stacked else (),
    )


def train_model(consortium: Consortium) -> Steps[Fit]:
    task = _task(consortium)
    setup = yield from scale(consortium, lay_out(consortium))
    if task.preferences and task.rounds > 1 and setup.patients.any():
        totals = yield Briefing(consortium, setup).instruct(stack.SURVEY, sums=preferences.survey_sums(setup.layout))
        together = preferences.associated(consortium.earlier, setup.layout.inputs)
        setup = preferences.derive(setup, totals.sums, together, task.forms)
    briefing, layout = Briefing(consortium, setup), setup.layout

    parameters = parameters_of(build(task, layout.inputs), consortium.run.seed)
    learnable = np.tile(setup.patients > 0, (len(layout.variants), 1))
    start = weights = initial_weights(parameters, learnable)
    shares = {name: part.spread(learnable).shape for name, part in parameters.items()}

    done, tried = 0, {}
    verdict = preferences.Verdict(np.zeros((1, layout.members)), np.zeros(layout.members, np.int64))
    if len(layout.variants) > 1:
        done = max(int(TRIAL_SHARE * task.rounds), 1)
        first = briefing.instruct(stack.TRAIN_CANDIDATES, arrays=weights)
        tried = weights = yield from train(first, done, shares=shares, limit=CHANGE_LIMIT)
        totals = yield briefing.instruct(stack.TRIAL, arrays=tried, round=done, sums=preferences.trial_sums(layout))
        verdict = preferences.judge(layout, totals.sums)
    values = {"tried_rounds": done, "promoted": int(verdict.promoted[-1])}
    first = briefing.instruct(stack.TRAIN, arrays=weights, round=done, values=values)
    weights = yield from train(first, task.rounds - done, shares=shares, limit=CHANGE_LIMIT)
    published = (verdict.promoted[-1] + 1) * layout.members - 1
    return Fit(briefing, weights, _changed(parameters, start, weights, published), verdict, tried)


def finish(fit: Fit, card_details: Mapping[str, Any] | None = None) -> Plan:
    """The final step. `card_details` goes into the card of the global model and of each site's."""
    setup, consortium, variant = fit.setup, fit.briefing.consortium, int(fit.verdict.promoted[-1])
    correlated = np.count_nonzero(setup.correlation[-1], axis=0) > 1  # such an input helps to estimate others
    reads = np.array([fit.trained | (correlated & (stack.MATRIX in forms)) for forms in setup.layout.variants])
    model = setup.model(_task(consortium), fit.weights, variant, reads[variant], consortium.run.synthetic)
    details = dict(card_details or {})
    model = Model(model.card.model_copy(update={"details": model.card.details | details}), model.weights)
    if not model.card.biomarkers:
        raise Failure(f"task '{consortium.task.name}' trained nothing: no biomarker has enough labelled patients")
    check_forward(model)

    arrays = {stack.PROMOTED: fit.verdict.promoted} | {stack.TRIED + name: array for name, array in fit.tried.items()}
    yield fit.instruct(stack.FINAL, final=True, arrays=arrays, values={"details": details, "reads": reads.tolist()})
    return Outcome(model, {"preferences": preferences.account(setup, fit.verdict)})


def _changed(parameters: Mapping[str, Parameter], before: Arrays, after: Arrays, member: int) -> Array:
    """(inputs,): whether any of a biomarker's weights moved. True for a network that has no such weights."""
    moved = [
        np.moveaxis(before[name][member] != after[name][member], part.axes[0], 0)
        for name, part in parameters.items()
        if part.axes
    ]
    return np.asarray(np.any([flags.reshape(len(flags), -1).any(axis=1) for flags in moved], axis=0) | (not moved))


def _task(consortium: Consortium) -> BiomarkerTask:
    assert isinstance(consortium.task, BiomarkerTask)
    return consortium.task
