"""The ranking of a study's entrants, from the sums of the sites' figures.

Every figure is computed within a site, and sites are weighted by their patients. Two entrants are compared only on the
examinations that both scored, so neither gains from being held at an easier hospital.
"""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit  # scipy.stats takes half a second to import

from glaucofed_common.config import Strict
from glaucofed_common.messages import Array, Arrays, SumSpec

RATES = ("recall", "specificity", "accuracy")  # at a risk of 0.5
ALPHA = 0.05  # for all pairs together
PAPER_ALPHA = 0.01
MOST_PATIENTS = 1e7  # at one site
ALIKE = "Not compared: the sites that hold both have no biomarker that sets them apart."


class Interval(Strict):
    value: float
    low: float
    high: float


class Pair(Strict):
    first: str  # the one that ranks higher
    second: str
    patients: int = 0
    difference: Interval | None = None  # first minus second, in AUC
    p: float | None = None
    p_adjusted: float | None = None  # by Holm's method
    paper_p: float | None = None
    paper_differ: bool = False
    differ: bool = False
    verdict: str = "Not compared: too few patients have both."


def sum_specs(entrants: int, variants: int) -> dict[str, SumSpec]:
    """Entry [a, b] is about a, on the rows that b scored too. A site multiplies each figure by its patients."""
    pairs = (entrants, entrants)
    shapes = {
        "patients": pairs,
        "auc": pairs,
        "variance": pairs,  # of a's AUC minus b's, or of a's own at [a, a]; times the square of the patients
        "balanced": (*pairs, 4),  # the paper's "AUC": 1, its folds, their mean, their variance times the patients
        "variants": (entrants, variants),
        "rates": (entrants, len(RATES)),
        "rated": (entrants, 1),  # 1 where the rates could leave the site
    }
    return {
        name: SumSpec(shape, 0, MOST_PATIENTS * (100 if name in ("variance", "balanced") else 1))
        for name, shape in shapes.items()
    }


def rank(
    names: Sequence[str], variants: Sequence[str], sums: Arrays, alike: Collection[tuple[str, str]] = ()
) -> tuple[list[dict[str, Any]], list[Pair]]:
    """A line for each entrant that has figures, the best first, and all their pairs. Those `alike` are not tested."""
    patients = sums["patients"].round()
    with np.errstate(invalid="ignore", divide="ignore"):
        auc, error = sums["auc"] / patients, np.sqrt(sums["variance"]) / patients
        weight, folds, mean, variance = np.moveaxis(sums["balanced"], 2, 0)
        balanced = (
            np.stack([mean, np.sqrt(variance), folds], axis=2) / np.where(weight > 0.5, weight, np.nan)[..., None]
        )
        by_variant, rates = sums["variants"] / patients.diagonal()[:, None], sums["rates"] / sums["rated"]
    level = _levels(auc, patients)
    order = [index for index in np.argsort(-level.round(9), kind="stable") if patients[index, index]]

    lines = []
    for place, index in enumerate(order, start=1):
        own = index, index
        paper, spread, _ = map(_number, balanced[own])
        line = {
            "rank": place,
            "name": names[index],
            "patients": int(patients[own]),
            "auc": _interval(auc[own], error[own], patients[own], 0).model_dump(),
            "ranked_by": float(level[index]),
            "paper_auc": None if paper is None else {"value": paper, "sd": spread},
            **dict(zip(RATES, map(_number, rates[index]), strict=True)),
        }
        if any(variants):
            line["by_size"] = dict(zip(variants, map(_number, by_variant[index]), strict=True))
        lines.append(line)

    pairs = []
    for a, b in combinations(order, 2):
        pair = Pair(first=names[a], second=names[b])
        if (pair.first, pair.second) in alike:
            pair = pair.model_copy(update={"patients": int(patients[a, b]), "verdict": ALIKE})
        elif patients[a, b]:
            pair = _tested(pair, auc[a, b] - auc[b, a], error[a, b], int(patients[a, b]), balanced[[a, b], [b, a]])
        pairs.append(pair)
    return lines, _judged(pairs)


def _levels(auc: Array, patients: Array) -> Array:
    """The AUCs that best explain the paired differences, as if all entrants had scored the same patients.

    Where they did, these are their AUCs. Entrants that share no patients can only be placed by their own.
    """
    gaps = np.where(patients > 0, auc - auc.T, 0)
    anchor = 1e-6 * (patients.diagonal() + 1)
    system = np.diag(patients.sum(axis=1) + anchor) - patients
    return np.asarray(np.linalg.solve(system, (patients * gaps).sum(axis=1) + anchor * np.nan_to_num(auc.diagonal())))


def _tested(pair: Pair, difference: float, error: float, patients: int, balanced: Array) -> Pair:
    """A paired test over patients, and the paper's: a t-test that takes folds as independent samples.

    `balanced` holds, for both entrants, the mean and SD of the balanced accuracy, and the number of folds.
    """
    mean, sd, folds = balanced.T
    freedom = folds.sum() - 2
    paper_error = np.sqrt((folds - 1) @ sd**2 / freedom * (1 / folds).sum())
    paper_p = _p(mean[0] - mean[1], paper_error, freedom) if paper_error > 0 else None
    p = _p(difference, error, max(patients - 1, 1)) if error > 0 else 1.0
    figures = {"patients": patients, "difference": _interval(difference, error, patients, -1), "p": p}
    return pair.model_copy(
        update=figures | {"paper_p": paper_p, "paper_differ": paper_p is not None and paper_p < PAPER_ALPHA}
    )


def _p(difference: float, error: float, freedom: float) -> float:
    """Two-sided, by Student's t."""
    return float(2 * stdtr(freedom, -abs(difference) / error))


def _judged(pairs: list[Pair]) -> list[Pair]:
    tested = sorted((pair.p, index) for index, pair in enumerate(pairs) if pair.p is not None)
    judged, adjusted = list(pairs), 0.0
    for place, (p, index) in enumerate(tested):
        adjusted = min(max(adjusted, p * (len(tested) - place)), 1)
        pair, differ = pairs[index], adjusted < ALPHA
        judged[index] = pair.model_copy(
            update={"p_adjusted": adjusted, "differ": differ, "verdict": _verdict(pair, differ)}
        )
    return judged


def _verdict(pair: Pair, differ: bool) -> str:
    gap = pair.difference
    assert gap is not None
    span = f"{gap.low:+.3f} to {gap.high:+.3f}"
    if differ:
        side = "better" if gap.value > 0 else "worse"
        return f"{pair.first} is {side} than {pair.second}: {gap.value:+.3f} AUC (95% interval {span})."
    if gap.low > 0 or gap.high < 0:
        return f"Undecided: {span} AUC for {pair.first}, which among this many comparisons may be chance."
    return f"Undecided: these data allow anything from {span} AUC for {pair.first}."


def _interval(value: float, error: float, patients: float, least: float) -> Interval:
    margin = stdtrit(max(patients - 1, 1), 0.975) * error
    return Interval(value=value, low=max(value - margin, least), high=min(value + margin, 1))


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
