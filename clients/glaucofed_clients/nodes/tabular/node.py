"""The tabular node: a site's answer to each step of the biomarker plan."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glaucofed_clients.nodes.base import weight_update
from glaucofed_clients.nodes.tabular import statistics
from glaucofed_clients.nodes.tabular.alone import train_alone
from glaucofed_clients.nodes.tabular.arms import adapted_arm, score_arms
from glaucofed_clients.nodes.tabular.descent import Trainer, one_thread
from glaucofed_clients.nodes.tabular.final import finish
from glaucofed_clients.nodes.tabular.study import Study, divide, pool
from glaucofed_clients.nodes.tabular.table import read_table
from glaucofed_clients.nodes.tabular.trial import shared_trial
from glaucofed_clients.site import Site
from glaucofed_common import stack
from glaucofed_common.errors import Refusal
from glaucofed_common.messages import Instruction, Sum, Update
from glaucofed_common.results import Results
from glaucofed_common.settings.biomarkers import BiomarkerTask
from glaucofed_common.stack import Setup

HALF_SHARE = 300  # patients. Beyond this a site's share levels off, so that the largest does not speak for all.


class TabularNode:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._study: tuple[object, Study] | None = None

    def answer(self, instruction: Instruction) -> Update:
        layout = stack.read_layout(instruction)
        if layout.left_out and self.site.policy.require_masking:
            raise Refusal("this site's policy requires masking, which `leave_one_site_out` would undo")
        with one_thread():
            if instruction.step == stack.FINAL:
                return Update(results=finish(self.site, self.trainer(instruction), instruction))
            return Update(self._private_sums(instruction) if instruction.privacy else self._sums(instruction))

    def study(self, instruction: Instruction) -> Study:
        """This site's table, divided as the instruction's layout says."""
        site, task, layout = self.site, _task(instruction), stack.read_layout(instruction)
        policy, private = site.policy, instruction.privacy is not None
        key = (site.store.revision(), policy, task, layout.inputs, layout.members, layout.left_out, private)
        if self._study is None or self._study[0] != key:
            table = read_table(site.exams(), list(dict.fromkeys([*layout.inputs, *self._columns(task)])))
            self._study = key, divide(table, layout, site.name, policy.min_patients, private=private)
        return self._study[1]

    def trainer(self, instruction: Instruction) -> Trainer:
        return Trainer(_task(instruction), self.study(instruction), Setup.read(instruction))

    def pooled(self, sites: Mapping[str, Site], final: Instruction) -> dict[str, Results]:
        task, layout = _task(final), stack.read_layout(final)
        studies = {}
        with one_thread():
            for name, site in sites.items():
                private = final.privacy or site.policy.privacy
                studies[name] = TabularNode(site).study(replace(final, privacy=private))
            everyone = pool(list(studies.values()), len(layout.inputs))
            held_out = np.array([name in task.holdout for name in studies])[everyone.origin]
            everyone = replace(everyone, test=everyone.test | held_out)
            trainer, weights = train_alone(task, everyone, layout, final.seed)
            logits = trainer.logits(weights, np.zeros(layout.members, int))
            results = {}
            for index, (name, study) in enumerate(studies.items()):
                arm, _ = adapted_arm(task, study, logits[:, everyone.origin == index], trainer.setup.thresholds(task))
                results[name] = score_arms(study, layout, {"pooled": arm})
        return results

    def _columns(self, task: BiomarkerTask) -> tuple[str, ...]:
        """The task's inputs among the columns that this site keeps, and that its policy allows."""
        kept = self.site.exams().columns
        return task.among({name: known for name, known in self.site.store.biomarkers().items() if name in kept})

    def _sums(self, instruction: Instruction) -> dict[str, Sum]:
        if instruction.step == stack.SCALE:
            return statistics.scaling_sums(self.study(instruction), len(stack.read_layout(instruction).inputs))
        trainer = self.trainer(instruction)
        match instruction.step:
            case stack.SURVEY:
                return statistics.survey_sums(trainer.study.sample, trainer.setup)
            case stack.TRIAL:
                return shared_trial(trainer.on_sample(), instruction.arrays, instruction.seed).sums()
            case stack.TRAIN | stack.TRAIN_CANDIDATES:
                return _train(trainer, instruction)
        raise Refusal("the tabular node does not know this step")

    def _private_sums(self, instruction: Instruction) -> dict[str, Sum]:
        """All of the budget goes to the rounds that train the published model."""
        if instruction.step != stack.TRAIN:
            return {}
        from glaucofed_clients.nodes.tabular.private import private_round  # Opacus is slow to import

        return private_round(self.site, self.trainer(instruction), instruction, self._columns(_task(instruction)))


def _train(trainer: Trainer, instruction: Instruction) -> dict[str, Sum]:
    """A member's change leaves only if enough patients stand behind it, and a biomarker's only if enough have it."""
    study, layout, candidates = trainer.study, trainer.setup.layout, instruction.step == stack.TRAIN_CANDIDATES
    rows = study.training & ~study.validation if candidates else study.training
    holders = study.holders[int(candidates), :, : len(layout.inputs)]
    held = (holders >= study.least) & np.isfinite(trainer.setup.mean)
    single = ~np.array([study.table.has_both_classes(chosen) for chosen in rows])
    # With its own intercept, a site of one class has nothing to teach.
    held &= (study.teaches(rows) | (single & (not trainer.task.adapt)))[:, None]
    if not held.any():
        return {}
    trained, loss = trainer.round(instruction.arrays, rows, instruction.round, instruction.rng())
    patients = holders * held
    shares = trainer.spread(patients / (patients + HALF_SHARE))
    return weight_update(instruction, trained, share=1, patients=patients[held].min(), loss=loss, held=shares)


def _task(instruction: Instruction) -> BiomarkerTask:
    assert isinstance(instruction.task, BiomarkerTask)
    return instruction.task
