"""The imaging node's answers to `plans.photos`."""

import zlib
from collections.abc import Mapping
from typing import cast

import numpy as np
from sklearn.metrics import roc_auc_score

from glaucofed_clients.nodes.base import weight_update
from glaucofed_clients.nodes.imaging.cache import Encodings
from glaucofed_clients.nodes.imaging.cohort import Cohort, Series, labelled, patients
from glaucofed_clients.nodes.imaging.encoder import Encoder
from glaucofed_clients.nodes.imaging.final import finish, pooled_results
from glaucofed_clients.nodes.imaging.training import Trainer, share
from glaucofed_clients.site import Site
from glaucofed_common.errors import Refusal
from glaucofed_common.messages import Arrays, Instruction, Sum, Update
from glaucofed_common.models.cnn_lstm_heads import WHOLE
from glaucofed_common.models.hardware import seeded
from glaucofed_common.results import Results
from glaucofed_common.settings.cnn_lstm import NO_PRIVACY, CnnLstmTask, Variant
from glaucofed_common.splits import TRAIN, VALIDATION


class ImagingNode:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._warm: tuple[Arrays, Encoder] | None = None  # the latest frozen weights, and their encoder

    def answer(self, instruction: Instruction) -> Update:
        if instruction.privacy and _task(instruction).tune:
            raise Refusal(NO_PRIVACY)
        if instruction.step not in ("statistics", "train", "validate", "finish"):
            raise Refusal("this site's imaging node does not know that step; install the same release everywhere")
        with seeded(instruction.seed):
            encoder, cohort = self._cohort(self.site, instruction)
            if instruction.final:
                return finish(self.site, encoder, cohort, instruction)
            if instruction.step == "statistics":
                encoder.network.load(instruction.frozen)
                total, behind = Trainer(encoder).moments(cohort.series("label", TRAIN))
                return Update({"moments": Sum(total, behind[:, None])})
            variant = Variant(endpoint=instruction.values["endpoint"], prior=instruction.values["prior"])
            encoder.network.load(instruction.arrays)
            trainer = Trainer(encoder, variant.prior)
            if instruction.step == "validate":
                return _validate(trainer, labelled(cohort.series(variant.endpoint, VALIDATION)), len(cohort.exams))
            return self._train(trainer, instruction, variant, labelled(cohort.series(variant.endpoint, TRAIN)))

    def pooled(self, sites: Mapping[str, Site], final: Instruction) -> dict[str, Results]:
        with seeded(final.seed):
            encoded = {name: self._cohort(site, final) for name, site in sites.items()}
            encoder = next(iter(encoded.values()))[0]
            return pooled_results(encoder, {name: cohort for name, (_, cohort) in encoded.items()}, final)

    def _train(self, trainer: Trainer, instruction: Instruction, variant: Variant, series: list[Series]) -> Update:
        task, least = trainer.task, self.site.policy.min_patients
        if instruction.privacy:
            from glaucofed_clients.nodes.imaging.private import private_round  # Opacus is slow to import

            if variant != Variant(endpoint=task.endpoint):  # the budget goes to the plain model alone
                return Update()
            return Update(private_round(self.site, trainer, instruction, series))
        if patients(series) < least:
            return Update()
        number = (instruction.round - 1) % task.rounds
        rng = np.random.default_rng([instruction.seed, number, zlib.crc32(self.site.name.encode())])
        loss, trained = trainer.round([series], number, rng), trainer.encoder.network.trained()
        silent = _silent_parts(trainer, series, least)
        held = {name: 0.0 for name in trained if name.startswith(silent)}
        count = patients(series)
        return Update(weight_update(instruction, trained, share=share(series), patients=count, loss=loss, held=held))

    def _cohort(self, site: Site, instruction: Instruction) -> tuple[Encoder, Cohort]:
        task = _task(instruction)
        if self._warm is None or self._warm[0] is not instruction.frozen or self._warm[1].task != task:
            self._warm = instruction.frozen, Encoder.of(task, instruction.frozen, instruction.values)
        encoder = self._warm[1]
        return encoder, Cohort.encoded(site.exams(), Encodings.within(site.cache, encoder, instruction.values))


def _task(instruction: Instruction) -> CnnLstmTask:
    return cast(CnnLstmTask, instruction.task)


def _silent_parts(trainer: Trainer, series: list[Series], least: int) -> tuple[str, ...]:
    """The parts of the head that too few patients here can train. Other sites' updates of them are not diluted."""
    if trainer.task.recipe == "paper":
        return ()
    parts: tuple[str, ...] = ()
    if patients([one for one in series if len(one) > 1]) < least:
        parts += ("head.change.", "head.recurrence.")
    whole: set[int] = set()
    for one in series if trainer.task.whole_photo else ():
        if len(whole) < least and any(np.isfinite(views[0, WHOLE.start, 0]) for views in trainer.read([one])):
            whole.add(one.draw)
    return parts if len(whole) >= least else (*parts, "head.whole.")


def _validate(trainer: Trainer, series: list[Series], rows: int) -> Update:
    if not series:
        return Update()
    labels = np.concatenate([one.labels for one in series])
    logits = trainer.logits(series, rows)[np.concatenate([one.rows for one in series])]
    rarer = min(patients([one for one in series if (one.labels == label).any()]) for label in (0, 1))
    if not rarer:
        return Update()
    known = ~np.isnan(labels)
    return Update({"auc": Sum([roc_auc_score(labels[known], logits[known]), 1], rarer)})
