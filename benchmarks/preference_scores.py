"""Each form of preference on its planted scenario: `python -m benchmarks preference_scores [FORM...]`.

The AUC is that of the model which each endpoint ends up with, on fresh synthetic patients, as the mean of ten seeds.
The control gets the same candidate with its biomarkers permuted, and goes through the same trial.
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from pandas import DataFrame

from benchmarks.consortia import PUBLISHED_ONLY, TASK, auc, table_site, train, workspace
from benchmarks.planted import SCENARIOS
from glaucofed_server.plans.preferences import derive

SEEDS = range(10)


def run(*forms: str) -> dict:
    return {
        form: DataFrame([compare(form, seed) for seed in SEEDS]).mean().round(3).to_dict()
        for form in forms or SCENARIOS
    }


def compare(form: str, seed: int) -> dict[str, float]:
    scenario = SCENARIOS[form](seed)
    settings = {"seed": seed, "forms": [form], "holdout": scenario.holdout, **PUBLISHED_ONLY}
    scores = {}
    with workspace() as folder:
        sites = {name: table_site(folder, name, table) for name, table in scenario.sites.items()}
        for arm, deriving in ("none", derive), ("permuted", permuted), ("with", derive):
            with patch("glaucofed_server.plans.preferences.derive", deriving):
                trained = train(list(sites.values()), preferences=arm != "none", **settings)
            scores[arm] = np.mean([auc(sites[name].models.load(TASK), fresh) for name, fresh in scenario.fresh.items()])
    return scores | {"promoted": trained.model.card.preference.version}


def permuted(*arguments):
    """One cycle through all biomarkers in random order, so that none keeps its own entry."""
    setup = derive(*arguments)
    cycle = np.random.default_rng(0).permutation(len(setup.layout.inputs))
    order = np.roll(cycle, 1)[np.argsort(cycle)]
    correlation = setup.correlation[:, order][:, :, order]
    return replace(setup, correlation=correlation, scramble=setup.scramble[:, order], factors=setup.factors[:, order])
