"""A study: train every entrant in every fold across the sites that hold it, then rank them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np

from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.messages import Holdings
from glaucofed_common.ranking import rank, sum_specs
from glaucofed_common.runfile import Task
from glaucofed_common.settings.compare import CompareTask, Entrant, Lineup, StudyTask
from glaucofed_server.plans.base import Consortium, Outcome, Plan, Totals
from glaucofed_server.plans.training import train

UNSCORED = "too few labelled patients have it, or whether it was measured gives the label away"
NOTES = (
    "AUC is out of fold and within sites, which are weighted by their patients.",
    "Pairs are compared on the examinations that both scored, with patient-level intervals and Holm's correction. "
    "An undecided pair may still differ: its interval says by how much.",
    "The paper's AUC is balanced accuracy at a risk of 0.5. Its t-test (p < 0.01) takes overlapping folds as "
    "independent. Both are given for reference, and decide nothing here.",
)
UNEVEN = (
    "The entrants were not all scored on the same patients. The ranking is like for like: it follows their paired "
    "differences, and need not follow their own AUCs."
)


def plan(task: StudyTask, consortium: Consortium) -> Plan:
    if consortium.run.privacy:
        raise InputError(f"task '{task.name}': a comparison gives no figure under differential privacy; drop `privacy`")
    asked = task.entrants({**CATALOGUE, **consortium.biomarkers})
    holders = {entrant.name: _holders(entrant, consortium.sites) for entrant in asked}
    not_held = {entrant.name: _lacking(entrant, consortium) for entrant in asked if not holders[entrant.name]}
    entrants = [_at(entrant, holders[entrant.name]) for entrant in asked if holders[entrant.name]]
    if not entrants:
        raise Failure(f"task '{task.name}' trained nothing: " + "; ".join(f"{k}: {v}" for k, v in not_held.items()))

    inputs = tuple(sorted({name for entrant in entrants for name in entrant.inputs}))
    patients = sum(site.patients or 0 for site in consortium.sites.values())
    lineup = Lineup(entrants=tuple(entrants), inputs=inputs, patients=patients)
    contest = task.contest(entrants, inputs)
    first = consortium.instruct("train", values=lineup.model_dump(mode="json"))
    first = replace(first, arrays=contest.initial(first.rng(), task.folds))
    shapes = {name: share.shape for name, share in contest.shares(np.ones((len(entrants), len(inputs)), bool)).items()}
    weights = yield from train(first, task.rounds, shares=shapes, limit=4 * task.steps * task.learning_rate)

    specs = sum_specs(len(entrants), len(contest.variants))
    totals = yield replace(first, step="score", arrays=weights, sums=specs, final=True)
    return Outcome(None, {"comparison": _comparison(consortium, entrants, contest.variants, totals, not_held)})


def _holders(entrant: Entrant, sites: Mapping[str, Holdings]) -> list[Holdings]:
    return [site for site in sites.values() if all(site.biomarkers.keys() & group for group in entrant.needs.values())]


def _at(entrant: Entrant, sites: Sequence[Holdings]) -> Entrant:
    """The entrant over the biomarkers that these sites hold."""
    inputs = tuple(name for name in entrant.inputs if any(name in site.biomarkers for site in sites))
    return entrant.model_copy(update={"inputs": inputs})


def _lacking(entrant: Entrant, consortium: Consortium) -> str:
    absent = [title for title, group in entrant.needs.items() if not consortium.biomarkers.keys() & group]
    if absent:
        return "no site holds " + ", nor ".join(absent)
    return "no one site holds all of: " + "; ".join(entrant.needs)


def _comparison(
    consortium: Consortium,
    entrants: Sequence[Entrant],
    variants: Sequence[str],
    totals: Totals,
    not_held: dict[str, str],
) -> dict[str, Any]:
    task = consortium.task
    inputs = {entrant.name: list(entrant.inputs) for entrant in entrants}
    sites = {name: _scorers(name, totals, task) for name in inputs}
    shared = {(a, b): sorted({*sites[a]} & {*sites[b]}) for a, b in permutations(inputs, 2)}
    alike = [(a, b) for a, b in shared if _alike({*inputs[a]} ^ {*inputs[b]}, shared[a, b], consortium)]
    lines, pairs = rank(list(inputs), variants, totals.sums, alike)
    if not lines:
        raise Failure(f"task '{task.name}' scored nothing: no site has enough labelled patients of both classes")
    not_held = not_held | {name: UNSCORED for name in inputs if name not in {line["name"] for line in lines}}
    uneven = len({line["patients"] for line in lines} | {pair.patients for pair in pairs}) > 1
    return {
        "ranking": [line | {"biomarkers": inputs[line["name"]], "sites": sites[line["name"]]} for line in lines],
        "pairs": [pair.model_dump() | {"sites": shared[pair.first, pair.second]} for pair in pairs],
        "not_held": [{"name": name, "reason": reason} for name, reason in not_held.items()],
        "notes": [*NOTES, *([UNEVEN] if uneven else [])],
    }


def _alike(differing: set[str], sites: Sequence[str], consortium: Consortium) -> bool:
    """Whether two sets read the same at these sites. Sequence models always do, and differ by their networks."""
    held = {name for site in sites if site in consortium.sites for name in consortium.sites[site].biomarkers}
    return isinstance(consortium.task, CompareTask) and bool(held) and not held & differing


def _scorers(name: str, totals: Totals, task: Task) -> list[str]:
    """The sites whose figures for this entrant are in the sums."""
    figures = {site: results.get(f"sets/{name}/auc") for site, results in totals.results.items()}
    return sorted(site for site, figure in figures.items() if figure and figure.patients and site not in task.holdout)
