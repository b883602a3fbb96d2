"""The vessel node's answers to `plans.vessels`."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from glaucofed_clients.nodes.base import weight_update
from glaucofed_clients.nodes.vessel import scores
from glaucofed_clients.nodes.vessel.derive import refresh
from glaucofed_clients.nodes.vessel.examples import Example, site_examples
from glaucofed_clients.nodes.vessel.segment import Segmenter
from glaucofed_clients.nodes.vessel.training import rate_at, train_round
from glaucofed_clients.progress import counted
from glaucofed_clients.site import Site
from glaucofed_common.errors import Refusal
from glaucofed_common.messages import Arrays, Instruction, Sum, Update
from glaucofed_common.modelfolder import Card, Model
from glaucofed_common.models.unet import initial_weights, is_per_kind
from glaucofed_common.results import Results
from glaucofed_common.settings.unet import IMAGE_KINDS, NO_PRIVACY, UnetTask, thin_key
from glaucofed_common.splits import TEST, TRAIN, VALIDATION

FULL_SHARE = 8  # patients. One mask labels a great many pixels, so a larger site does not drown a smaller one.
TRIAL = 0.04  # of the task's rounds: how long a preference is tried


@dataclass(frozen=True)
class VesselNode:
    site: Site

    def answer(self, instruction: Instruction) -> Update:
        if instruction.privacy:
            raise Refusal(NO_PRIVACY)
        examples = site_examples(self.site)
        if instruction.final:
            return self._finish(instruction, examples)
        steps = {"train": self._train, "survey": _survey, "trial": _trial}
        if instruction.step not in steps:
            raise Refusal("this site's vessel node does not know that step; install the same release everywhere")
        return steps[instruction.step](instruction, examples)

    def pooled(self, sites: Mapping[str, Site], final: Instruction) -> dict[str, Results]:
        held = {name: site_examples(site) for name, site in sites.items()}
        members = [examples for name, examples in held.items() if examples and name not in _task(final).holdout]
        arms = {"pooled": _train_together(final, members)}
        return {name: scores.results(_of(examples, TEST), arms) for name, examples in held.items()}

    def _train(self, instruction: Instruction, examples: list[Example]) -> Update:
        task, least = _task(instruction), self.site.policy.min_patients
        examples = _training(examples, task, instruction.round)
        held = [_patients([one for one in examples if one.kind == kind]) >= least for kind in IMAGE_KINDS]
        examples = [one for one in examples if held[IMAGE_KINDS.index(one.kind)]]
        if not examples:
            return Update()
        rng = instruction.rng(zlib.crc32(self.site.name.encode()))
        rate, preferred = rate_at(task, instruction.round), instruction.values["preferred"]
        weights, loss = train_round(instruction.arrays, examples, task, rate, preferred, rng)
        rows = {name: np.array(held, float)[:, None] for name in weights if is_per_kind(name)}
        patients = _patients(examples)
        share = min(patients / FULL_SHARE, 1)
        return Update(weight_update(instruction, weights, share=share, patients=patients, loss=loss, held=rows))

    def _finish(self, final: Instruction, examples: list[Example]) -> Update:
        model, tested = Model(_card(final), final.arrays), _of(examples, TEST)
        arms = {
            "federated": Segmenter.of(model),
            "alone": _train_together(final, [examples] if tested else []),
            "baseline": Segmenter(_task(final).size),
        }
        results = scores.results(tested, arms)
        self.site.models.publish(model)
        refresh(self.site)
        return Update(results=results)


def _survey(instruction: Instruction, examples: list[Example]) -> Update:
    """Per kind, over validation images: their number, and the sums of their thin and thick recall."""
    arms = {"now": Segmenter.trained(instruction.arrays, _task(instruction).size)}
    judges = [_judges(examples, kind) if kind in arms["now"].kinds else [] for kind in IMAGE_KINDS]
    rows = [[len(some), *scores.score(some, arms)["now"][["thin_recall", "thick_recall"]].sum()] for some in judges]
    return Update({"recall": Sum(rows, [[_patients(some)] for some in judges])})


def _trial(instruction: Instruction, examples: list[Example]) -> Update:
    """Per kind, over validation images: their number, and the sums of what the candidate adds to thin recall and Dice.

    Two copies train briefly on the same patches, one with the candidate and one without.
    """
    task, candidate = _task(instruction), instruction.values["preferred"]
    rounds = max(round(TRIAL * task.rounds), 1)
    rows, patients = np.zeros((len(IMAGE_KINDS), 3)), np.zeros((len(IMAGE_KINDS), 1))
    for row, kind in enumerate(IMAGE_KINDS):
        training, judges = [one for one in _of(examples, TRAIN) if one.kind == kind], _judges(examples, kind)
        if not (thin_key(kind) in candidate and training and judges):
            continue
        arms = {}
        for arm, preferred in ("with", candidate), ("without", {}):
            weights = instruction.arrays
            for number in range(rounds):
                rate = task.learning_rate * 0.25 * (1 - number / rounds) ** 2
                weights, _ = train_round(weights, training, task, rate, preferred, instruction.rng(row, number))
            arms[arm] = Segmenter.trained(weights, task.size)
        scored = scores.score(judges, arms)
        rows[row] = len(judges), *(scored["with"] - scored["without"])[["thin_recall", "dice"]].sum()
        patients[row] = _patients(judges)
    return Update({"effect": Sum(rows, patients)})


def _train_together(final: Instruction, sites: Sequence[list[Example]]) -> Segmenter:
    """The same model on these sites' examples in one place, with as many steps as the sites took between them."""
    task, preferred = _task(final), _card(final).preference.training
    weights: Arrays = initial_weights(task.width, final.seed)
    longer = task.model_copy(update={"steps": task.steps * len(sites)})
    for number in counted(range(1, task.rounds + 1), task.rounds, "rounds of a model for comparison"):
        if examples := _training([one for site in sites for one in site], task, number):
            rng, now = np.random.default_rng([final.seed, number]), preferred if number > task.first_part else {}
            weights, _ = train_round(weights, examples, longer, rate_at(task, number), now, rng)
    return Segmenter.trained(weights, task.size)


def _task(instruction: Instruction) -> UnetTask:
    return cast(UnetTask, instruction.task)


def _card(final: Instruction) -> Card:
    return Card.model_validate(final.values["card"])


def _of(examples: list[Example], *parts: str) -> list[Example]:
    return [example for example in examples if example.part in parts]


def _training(examples: list[Example], task: UnetTask, number: int) -> list[Example]:
    return _of(examples, TRAIN, VALIDATION) if number > task.first_part else _of(examples, TRAIN)


def _judges(examples: list[Example], kind: str) -> list[Example]:
    return [example for example in _of(examples, VALIDATION) if example.kind == kind]


def _patients(examples: list[Example]) -> int:
    return len({example.draw for example in examples})
