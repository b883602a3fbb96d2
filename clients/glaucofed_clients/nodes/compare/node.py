"""A site's answers in a study."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from pandas import DataFrame

from glaucofed_clients.nodes.base import weight_update
from glaucofed_clients.nodes.compare.figures import figures
from glaucofed_clients.nodes.compare.folds import Folds, evidence, make_folds, train
from glaucofed_clients.nodes.tabular.descent import one_thread
from glaucofed_clients.site import Site
from glaucofed_common.errors import Refusal
from glaucofed_common.messages import Instruction, Update
from glaucofed_common.results import Results
from glaucofed_common.settings.compare import Lineup, StudyTask


class CompareNode:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._cache: tuple[DataFrame, tuple[Lineup, int], Folds] | None = None

    def answer(self, instruction: Instruction) -> Update:
        if instruction.privacy:
            raise Refusal("a comparison gives no figure under differential privacy, which this site's policy asks for")
        with one_thread():
            return self._answer(instruction)

    def _answer(self, instruction: Instruction) -> Update:
        task, lineup = cast(StudyTask, instruction.task), Lineup.model_validate(instruction.values)
        folds = self._folds(lineup, task.folds)
        if not folds.scored.any():
            return Update()
        contest = task.contest(lineup.entrants, lineup.inputs)
        if instruction.final:
            names = [entrant.name for entrant in lineup.entrants]
            return figures(folds, names, evidence(contest, folds, instruction.arrays))

        table, least = folds.table, self.site.policy.min_patients
        patients = table.patients(folds.scored.max(axis=0))
        everyone = max(lineup.patients, patients)
        trained, loss = train(
            contest, folds, task, instruction.arrays, instruction.round, task.prior / everyone, instruction.rng()
        )
        entrants = table.holders(folds.scored.T) >= least
        inputs = [table.holders(~np.isnan(folds.z).all(axis=0) & rows[:, None]) >= least for rows in folds.scored]
        held = contest.shares(np.array(inputs) & entrants[:, None])
        return Update(
            weight_update(instruction, trained, share=patients / everyone, patients=patients, loss=loss, held=held)
        )

    def pooled(self, sites: Mapping[str, Site], final: Instruction) -> dict[str, Results]:
        return {}

    def _folds(self, lineup: Lineup, count: int) -> Folds:
        exams = self.site.exams()
        if self._cache is None or self._cache[0] is not exams or self._cache[1] != (lineup, count):
            self._cache = exams, (lineup, count), make_folds(exams, lineup.entrants, lineup.inputs, count)
        return self._cache[2]
