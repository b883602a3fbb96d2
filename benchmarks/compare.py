"""The 180 networks of `glaucofed compare` against a PyTorch loop over them, on the paper's 206 eyes (synthetic).

Both sides train the same networks from the same weights, with the same steps, and score them out of fold, on one
thread. `ratio` compares that work. `whole_run_s` adds a site's rounds, checkpoints, intervals and report.
"""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.timing import seconds, side_by_side
from glaucofed.simulation.runner import run_sites
from glaucofed.synthetic import cohort
from glaucofed_clients.nodes.compare.folds import evidence, make_folds, train
from glaucofed_clients.nodes.tabular.descent import one_thread
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.settings.compare import CompareTask
from tests.sites import make_run, make_site


def run() -> dict:
    task = CompareTask(name="compare", node="tabular", model="compare", recipe="paper")
    with tempfile.TemporaryDirectory() as folder, one_thread():
        site = make_site(Path(folder), "north", cohort(206, eyes=1))
        contest, folds, start = prepare(task, site.exams())
        torch.optim.Adam([torch.zeros(1)])  # the first one loads modules
        scores = {}
        timing = side_by_side(
            lambda: scores.update(ours=stacked(task, contest, folds, start)),
            lambda: scores.update(loop=loop(task, contest, folds, start)),
            repeats=3,
        )
        whole = seconds(lambda: run_sites(make_run([site], task), [site], Path(folder, "out")))
    difference = float(np.nanmedian(np.abs(scores["ours"] - scores["loop"])))
    if difference > 0.05:
        raise AssertionError(f"the log-odds differ by {difference}")
    models = len(contest.reads) * len(contest.sizes) * task.folds
    return {**timing, "models": models, "median_difference": difference, "whole_run_s": round(whole, 2)}


def prepare(task, exams):
    entrants = task.entrants(CATALOGUE)
    inputs = sorted({name for entrant in entrants for name in entrant.inputs})
    contest = task.contest(entrants, inputs)
    return (
        contest,
        make_folds(exams, entrants, inputs, task.folds),
        contest.initial(np.random.default_rng(0), task.folds),
    )


def stacked(task, contest, folds, weights, decay=0):
    rng = np.random.default_rng(0)
    for number in range(1, task.rounds + 1):
        weights, _ = train(contest, folds, task, weights, number, decay, rng)
    return evidence(contest, folds, weights)


def loop(task, contest, folds, start):
    """One network at a time, on its own columns and training rows. It takes no batches, so give it at most one."""
    scores = np.full((len(contest.reads), len(contest.sizes), len(folds.fold)), np.nan)
    for (entrant, reads), (variant, size), fold in product(
        enumerate(map(list, contest.reads)), enumerate(contest.sizes), range(task.folds)
    ):
        first = np.split(start[f"first.{entrant}"][fold], np.cumsum(contest.widths))[variant]
        layers = _layer(first[:, :-1], first[:, -1:])
        for layer in range(1, len(contest.sizes[size]) + 1):
            layers += _layer(*(start[f"{size}.{layer}.{part}"][entrant, fold] for part in ("weight", "bias")))
        network, offset, tested = nn.Sequential(*layers[:-1]), folds.offset[entrant, fold], folds.fold == fold
        z = torch.tensor(folds.z[fold][:, reads]).nan_to_num()
        values, labels = z[~tested], torch.tensor(folds.table.labels[~tested, None], dtype=torch.float32)
        for number in range(task.rounds):
            optimiser = torch.optim.Adam(network.parameters(), task.learning_rate * (1 - number / task.rounds))
            for _ in range(task.steps):
                optimiser.zero_grad()
                nn.functional.mse_loss((network(values) + offset).sigmoid(), labels).backward()
                optimiser.step()
        scores[entrant, variant, tested] = network(z[tested]).detach()[:, 0]
    return scores


def _layer(weight, bias):
    linear = nn.Linear(weight.shape[1], len(weight))
    linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias[:, 0])})
    return [linear, nn.ReLU()]
