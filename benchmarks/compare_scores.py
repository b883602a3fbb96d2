"""Whether `compare` says "differ" when it should, and only then. Synthetic data.

    python -m benchmarks compare_scores [COHORTS]

Each cohort has 200 patients, and three sets of three biomarkers: two that are alike in truth, and one that is better.
Then its labels are shuffled, so that all three are useless.
"""

import numpy as np
import pandas as pd

from benchmarks.compare import stacked
from glaucofed_clients.nodes.compare.figures import figures
from glaucofed_clients.nodes.compare.folds import make_folds
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.ranking import rank
from glaucofed_common.settings.compare import CompareTask

PATIENTS = 200
SHIFTS = {"one": 0.5, "twin": 0.5, "better": 1.0}  # of each biomarker with glaucoma, in standard deviations
KNOWN = {f"{name}{n}": Biomarker(unit="", category=name) for name in SHIFTS for n in range(3)}


def run(cohorts="60") -> dict:
    found = []
    for seed in range(int(cohorts)):
        rng = np.random.default_rng(seed)
        exams = cohort(rng)
        _, pairs = study(exams)
        lines, useless = study(exams.assign(label=rng.permutation(exams["label"][::2]).repeat(2)))
        twins, better = pairs[frozenset(("one", "twin"))], pairs[frozenset(("one", "better"))]
        found.append(
            {
                "better_set_found": better.differ,
                "better_set_found_by_papers_test": better.paper_differ,
                "twins_called_different": twins.differ,
                "twins_interval_covers_0": twins.difference.low <= 0 <= twins.difference.high,
                "shuffled_any_called_different": any(pair.differ for pair in useless.values()),
                "shuffled_interval_covers_half": np.mean([a["auc"]["low"] <= 0.5 <= a["auc"]["high"] for a in lines]),
            }
        )
    return {"cohorts": len(found), **pd.DataFrame(found).mean().round(3).to_dict()}


def cohort(rng):
    """Two eyes per patient, much alike."""
    exams = pd.DataFrame({"draw": rng.integers(2**63, size=PATIENTS), "label": rng.integers(2, size=PATIENTS)})
    exams = exams.loc[exams.index.repeat(2)].reset_index(drop=True)
    for name, biomarker in KNOWN.items():
        noise = 0.8 * rng.normal(size=PATIENTS).repeat(2) + 0.6 * rng.normal(size=len(exams))
        exams[name] = SHIFTS[biomarker.category] * exams["label"] + noise
    return exams


def study(exams):
    task = CompareTask(name="study", node="tabular", model="compare", sets={name: [name] for name in SHIFTS})
    entrants = task.entrants(KNOWN)
    contest, folds = task.contest(entrants, list(KNOWN)), make_folds(exams, entrants, list(KNOWN), task.folds)
    start = contest.initial(np.random.default_rng(0), task.folds)
    update = figures(folds, list(SHIFTS), stacked(task, contest, folds, start, task.prior / PATIENTS))
    lines, pairs = rank(list(SHIFTS), contest.variants, {name: term.values for name, term in update.sums.items()})
    return lines, {frozenset((pair.first, pair.second)): pair for pair in pairs}
