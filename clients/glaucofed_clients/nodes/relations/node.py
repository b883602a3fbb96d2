"""The tabular node, with one more step: the sums from which the server builds the consortium's graph."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glaucofed_clients.nodes.relations.sums import healthy_means, relation_sums
from glaucofed_clients.nodes.tabular.descent import one_thread
from glaucofed_clients.nodes.tabular.node import TabularNode
from glaucofed_clients.site import Site
from glaucofed_common.graph import HEALTHY, RELATIONS
from glaucofed_common.messages import Instruction, Update
from glaucofed_common.results import Results


class RelationsNode:
    def __init__(self, site: Site) -> None:
        self.tabular = TabularNode(site)

    def answer(self, instruction: Instruction) -> Update:
        if instruction.step != RELATIONS:
            return self.tabular.answer(self._with_own_means(instruction) if instruction.final else instruction)
        if instruction.privacy:
            return Update()
        with one_thread():
            return Update(relation_sums(self.tabular.trainer(instruction), instruction))

    def pooled(self, sites: Mapping[str, Site], final: Instruction) -> dict[str, Results]:
        return self.tabular.pooled(sites, final)

    def _with_own_means(self, final: Instruction) -> Instruction:
        """Instruments differ, so the model that stays here takes this site's healthy means where it has them."""
        study, details = self.tabular.study(final), final.values["details"]
        means, patients = healthy_means(study)
        own = {study.table.names[column]: means[column] for column in np.flatnonzero(patients >= study.least)}
        return replace(final, values={**final.values, "details": details | {HEALTHY: details[HEALTHY] | own}})
