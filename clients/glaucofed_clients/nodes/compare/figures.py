"""A site's part of a ranking, from its out-of-fold scores. `glaucofed_common.ranking` says what each sum holds."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from glaucofed_clients.nodes.compare.folds import Folds
from glaucofed_common.bootstrap import OUT_OF_FOLD, Ranks, Scored, figure, resamples
from glaucofed_common.messages import Array, Sum, Update
from glaucofed_common.ranking import RATES, sum_specs
from glaucofed_common.results import Results


@dataclass(frozen=True)
class Sample:
    """One entrant's figures on some rows."""

    patients: int
    aucs: Array  # (1 + resamples,): the mean over variants, first for the data itself
    variants: Array  # (V,) AUCs
    rates: Array  # (RATES,)
    balanced: Array  # balanced accuracy in each fold that has both classes


def figures(folds: Folds, names: list[str], evidence: Array) -> Update:
    """`evidence` is (E, V, N). Two entrants are compared on the rows that both scored, and are resampled alike."""
    specs = sum_specs(len(names), evidence.shape[1])
    sums = {name: np.zeros(spec.shape) for name, spec in specs.items()}
    samples: dict[tuple[int, bytes], Sample] = {}
    rarer = np.zeros(specs["patients"].shape)  # the patients of the smaller class
    results: Results = {}
    for first, second in product(range(len(names)), repeat=2):
        rows = folds.scored[first] & folds.scored[second]
        if not folds.table.has_both_classes(rows):
            continue
        for entrant in {first, second}:
            if (entrant, rows.tobytes()) not in samples:
                samples[entrant, rows.tobytes()] = _sample(folds, evidence[entrant], folds.offset[entrant], rows)
        ours, theirs = samples[first, rows.tobytes()], samples[second, rows.tobytes()]
        patients, resampled = ours.patients, ours.aucs[1:] - (theirs.aucs[1:] if first != second else 0)
        sums["patients"][first, second] = patients
        sums["auc"][first, second] = patients * ours.aucs[0]
        sums["variance"][first, second] = (patients * OUT_OF_FOLD * np.nanstd(resampled)) ** 2
        rarer[first, second] = min(folds.table.patients(rows & (folds.table.labels == label)) for label in (0, 1))
        if len(scores := ours.balanced) > 1:
            terms = 1, len(scores), scores.mean(), patients * scores.var(ddof=1)
            sums["balanced"][first, second] = patients * np.array(terms)
        if first == second:
            sums["variants"][first], sums["rates"][first] = patients * ours.variants, patients * ours.rates
            results[f"sets/{names[first]}/auc"] = figure(ours.aucs, patients, widen=OUT_OF_FOLD)

    pairs = sums["patients"]
    own = pairs.diagonal()[:, None]
    behind = {"balanced": rarer[..., None], "variants": own, "rates": rarer.diagonal()[:, None]}
    sums["rated"], behind["rated"] = own, behind["rates"]
    return Update({name: Sum(values, behind.get(name, pairs)) for name, values in sums.items()}, results)


def _sample(folds: Folds, evidence: Array, offset: Array, rows: Array) -> Sample:
    labels, fold = folds.table.labels[rows], folds.fold[rows]
    ranks = [Ranks(labels, variant[rows]) for variant in evidence]
    aucs = np.hstack([[own.auc(weights) for own in ranks] for weights in resamples(folds.draws[rows])])
    scores = [Scored(labels, variant[rows], -offset[fold]) for variant in evidence]  # the cut is at a risk of 0.5
    overall = [score.metrics(np.ones((1, len(labels)))) for score in scores]
    in_fold = (fold == np.arange(len(folds.z))[:, None]).astype(float)
    per_fold = [score.metrics(in_fold) for score in scores]
    balanced = np.mean([(metrics["recall"] + metrics["specificity"]) / 2 for metrics in per_fold], axis=0)
    return Sample(
        folds.table.patients(rows),
        aucs.mean(axis=0),
        aucs[:, 0],
        np.array([np.mean([metrics[rate] for metrics in overall]) for rate in RATES]),
        balanced[np.isfinite(balanced)],
    )
