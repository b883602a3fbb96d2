"""A site's figures for one task, computed at the site: scores of single patients never leave it."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from pandas import DataFrame

from glaucofed_common.bootstrap import OUT_OF_FOLD, OUT_OF_FOLD_AUC, Ranks, Scored, figure, resamples
from glaucofed_common.messages import Array
from glaucofed_common.results import Curve, Figure, Results

MAIN = "federated"
SIGNED = (-1.0, 1.0)
ROC_GRID = np.unique(np.round([*np.linspace(0, 0.1, 11), *np.linspace(0.1, 1, 19)], 2))
PATIENTS_PER_BIN = 20
AGE_BANDS = {"under 50": (0, 50), "50 to 69": (50, 70), "70 and over": (70, np.inf)}
FEWEST_FOR_INTERVAL = 3  # patients of each class
MOST_GROUPS = 12


@dataclass(frozen=True)
class _Rows:
    """The scored rows. Each method gives the value, then its resamples, as the mean over repeats."""

    labels: Array
    draws: Array
    folds: Array  # (repeats, rows)

    def among(self, chosen: Array) -> "_Rows":
        return _Rows(self.labels[chosen], self.draws[chosen], self.folds[:, chosen])

    def metrics(self, scores: Array, threshold: Array) -> dict[str, Array]:
        repeats = [Scored(self.labels, *repeat) for repeat in zip(scores, threshold, self.folds, strict=True)]
        blocks = [[repeat.metrics(weights) for repeat in repeats] for weights in self._resamples(scores)]
        return {name: _mean([[found[name] for found in block] for block in blocks]) for name in blocks[0][0]}

    def auc(self, scores: Array) -> Array:
        repeats = [Ranks(self.labels, *repeat) for repeat in zip(scores, self.folds, strict=True)]
        return _mean([[repeat.auc(weights) for repeat in repeats] for weights in self._resamples(scores)])

    def _resamples(self, scores: Array) -> Iterable[Array]:
        """With very few of a class there are none, since their interval would be far too narrow."""
        scored = _ever(np.isfinite(scores))
        if min(_count(self.draws[scored & (self.labels == value)]) for value in (0, 1)) >= FEWEST_FOR_INTERVAL:
            return resamples(self.draws)
        return [np.ones((1, len(self.draws)))]


def _mean(blocks: list[list[Array]]) -> Array:
    """Of blocks of (repeats, resamples): the mean over the repeats that have a value."""
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(np.nanmean(np.concatenate(blocks, axis=1), axis=0))


def evaluate(
    exams: DataFrame,
    arms: Mapping[str, ArrayLike],
    thresholds: Mapping[str, ArrayLike] | None = None,
    label: str = "label",
    folds: Array | None = None,
) -> Results:
    """Metrics and curves per arm, and the federated arm's paired gains and subgroups.

    Scores are risks, NaN where a row was not scored: (rows,) from one split, or out of fold (repeats, rows) with the
    `folds` that scored them. Each metric is the mean over repeats. A threshold broadcasts to its scores, and is 0.5
    where absent.
    """
    labels, draws = exams[label].to_numpy(float), exams["draw"].to_numpy()
    widen, widen_auc = (1.0, 1.0) if folds is None else (OUT_OF_FOLD, OUT_OF_FOLD_AUC)
    rows = _Rows(labels, draws, np.zeros((1, len(exams)), int) if folds is None else folds)
    risks = {arm: np.where(np.isnan(labels), np.nan, np.atleast_2d(scores)) for arm, scores in arms.items()}
    results: Results = {}
    aucs = {}
    for arm, scores in risks.items():
        threshold = np.broadcast_to((thresholds or {}).get(arm, 0.5), scores.shape)
        samples, scored = rows.metrics(scores, threshold), _ever(np.isfinite(scores))
        aucs[arm] = samples["auc"]
        for metric, values in samples.items():
            behind = _behind(metric, draws[scored], labels[scored], _ever(scores >= threshold)[scored])
            limits = SIGNED if metric == "calibration_gap" else (0.0, 1.0)
            stretch = widen_auc if metric == "auc" else widen
            results[f"{arm}/{metric}"] = figure(values, behind, widen=stretch, limits=limits)
        if np.isfinite(samples["auc"][0]):
            results[f"curves/{arm}/roc"] = _roc(labels, draws, scores)
            results[f"curves/{arm}/calibration"] = _calibration(labels, draws, scores)
    if MAIN not in risks:
        return results

    for arm in [arm for arm in risks if arm != MAIN]:
        both = np.isfinite(risks[MAIN]) & np.isfinite(risks[arm])
        ours, theirs = (
            aucs[name] if _same_rows(risks[name], both) else rows.auc(np.where(both, risks[name], np.nan))
            for name in (MAIN, arm)
        )
        results[f"gain/{arm}"] = figure(ours - theirs, _count(draws[_ever(both)]), widen=widen, limits=SIGNED)
    for path, member in _subgroups(exams, _ever(np.isfinite(risks[MAIN]))):
        auc = rows.among(member).auc(risks[MAIN][:, member])
        results[f"subgroups/{path}/auc"] = figure(auc, _count(draws[member]), widen=widen_auc)
    return results


def evaluate_means(draws: ArrayLike, arms: Mapping[str, ArrayLike], metric: str) -> Results:
    """For a metric in [0, 1] that each row has of its own, such as Dice: its mean per arm, and the paired gains."""
    owners = np.asarray(draws)
    if not len(owners):
        return {f"{arm}/{metric}": Figure(value=None, patients=0, reason="no test patients") for arm in arms}
    weights, patients = np.concatenate(list(resamples(owners))), _count(owners)
    means = {arm: weights @ np.asarray(values, float) / weights.sum(axis=1) for arm, values in arms.items()}
    results: Results = {f"{arm}/{metric}": figure(values, patients) for arm, values in means.items()}
    for arm in [arm for arm in means if arm != MAIN and MAIN in means]:
        results[f"gain/{arm}"] = figure(means[MAIN] - means[arm], patients, limits=SIGNED)
    return results


def _count(draws: Array) -> int:
    return len(np.unique(draws))


def _ever(flags: Array) -> Array:
    """(repeats, rows) to the rows that are flagged in any repeat."""
    return np.asarray(flags.any(axis=0))


def _same_rows(scores: Array, rows: Array) -> bool:
    return bool((np.isfinite(scores) == rows).all())


def _behind(metric: str, draws: Array, labels: Array, called: Array) -> int:
    """AUC stands on all patients. The others, taken together, tell of each class, so they stand on the rarer one."""
    if metric == "auc":
        return _count(draws)
    groups = [labels == 1, labels == 0, *([called] if metric == "precision" else [])]
    return min(_count(draws[rows]) for rows in groups)


def _roc(labels: Array, draws: Array, scores: Array) -> Curve:
    """Sensitivity at fixed false-positive rates, so that no step is one patient's score."""
    heights = []
    for risks in scores:
        negative, positive = (risks[np.isfinite(risks) & (labels == value)] for value in (0, 1))
        cuts = np.quantile(negative, 1 - ROC_GRID, method="inverted_cdf")
        heights.append(np.where(ROC_GRID < 1, [(positive > cut).mean() for cut in cuts], 1))
    scored = _ever(np.isfinite(scores))
    behind = min(_count(draws[scored & (labels == value)]) for value in (0, 1))
    return Curve(x=(0, *ROC_GRID), y=(0, *np.mean(heights, axis=0).round(3)), patients=behind)


def _calibration(labels: Array, draws: Array, scores: Array) -> Curve:
    """Mean risk against the share of positives, in up to ten bins of equal size."""
    repeat, row = np.nonzero(np.isfinite(scores))
    order = np.argsort(scores[repeat, row], kind="stable")
    bins = np.array_split(order, int(np.clip(_count(draws[row]) // PATIENTS_PER_BIN, 1, 10)))
    return Curve(
        x=tuple(scores[repeat[part], row[part]].mean().round(3) for part in bins),
        y=tuple(labels[row[part]].mean().round(3) for part in bins),
        patients=min(_count(draws[rows]) for rows in [*(row[part] for part in bins), labels == 0, labels == 1]),
    )


def _subgroups(exams: DataFrame, scored: Array) -> Iterator[tuple[str, Array]]:
    """Each group's path, and its mask over `exams`."""
    if "age" in exams:
        for band, (low, high) in AGE_BANDS.items():
            if (member := scored & exams["age"].between(low, high, inclusive="left").to_numpy()).any():
                yield f"age/{band}", member
    for kind in [kind for kind in ("sex", "device") if kind in exams]:
        for group in exams.loc[scored, kind].dropna().astype(str).value_counts().index[:MOST_GROUPS]:
            yield f"{kind}/{group.replace('/', '-')}", scored & (exams[kind] == group).to_numpy(bool, na_value=False)
