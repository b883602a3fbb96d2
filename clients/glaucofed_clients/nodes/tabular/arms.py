"""From each member's log-odds to out-of-fold risks, so that every arm is scored on the same patients."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from glaucofed_clients.nodes.tabular.adaptation import adapt
from glaucofed_clients.nodes.tabular.statistics import label_sums
from glaucofed_clients.nodes.tabular.study import Study
from glaucofed_common.evaluation import evaluate
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.results import Results
from glaucofed_common.scoring import adapted, sigmoid
from glaucofed_common.settings.biomarkers import BiomarkerTask
from glaucofed_common.stack import Layout


@dataclass(frozen=True)
class Arm:
    logits: Array  # (members, rows)
    thresholds: Array  # (members,)


def own_thresholds(task: BiomarkerTask, study: Study) -> Array:
    """As `Setup.thresholds`, from this site's training patients."""
    weight, positive = np.transpose([label_sums(study, rows) for rows in study.training])
    return np.asarray((positive + 1) / (weight + 2)) if task.adapt else np.full(len(weight), 0.5)


def adapted_arm(
    task: BiomarkerTask, study: Study, logits: Array, thresholds: Array, factors: Array | None = None
) -> tuple[Arm, Arrays]:
    """Adapt every member. Also returns the published member's adaptation. `factors` is (members, names)."""
    factors = np.ones((len(logits), len(study.table.names))) if factors is None else factors
    tensors = [adapt(study, member, logits[member], factors[member]) if task.adapt else {} for member in study.members]
    own = np.array([adapted(tensors[member], logits[member], study.values(member)) for member in study.members])
    return Arm(own, np.where(list(map(bool, tensors)), own_thresholds(task, study), thresholds)), tensors[-1]


def one_split(study: Study, layout: Layout) -> bool:
    """Whether the published member is the one that is tested."""
    return bool(study.test[-1].any()) or not layout.repeats


def tested(study: Study, layout: Layout) -> Array:
    """(repeats, rows): the member that tests each row, or -1. One split has one repeat."""
    if one_split(study, layout):
        return np.where(study.test[-1], study.members[-1], -1)[None]
    folds = study.test[: layout.repeats * layout.folds].reshape(layout.repeats, layout.folds, -1)
    return np.asarray(folds.argmax(axis=1) + layout.folds * np.arange(layout.repeats)[:, None])


def scored(study: Study, layout: Layout) -> Array:
    """(rows,) bool"""
    return np.asarray(study.table.labelled & (tested(study, layout)[0] >= 0))


def score_arms(study: Study, layout: Layout, arms: Mapping[str, Arm]) -> Results:
    rows = np.flatnonzero(scored(study, layout))
    members = tested(study, layout)[:, rows]
    risks = {name: sigmoid(arm.logits[members, rows]) for name, arm in arms.items()}
    thresholds = {name: arm.thresholds[members] for name, arm in arms.items()}
    folds = None if one_split(study, layout) else members
    return evaluate(study.table.exams.iloc[rows], risks, thresholds, folds=folds)
