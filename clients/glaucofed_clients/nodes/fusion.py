"""The fusion node: joins the other nodes' risks for the eyes that this site holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from pandas import DataFrame

from glaucofed_clients.assess import assess
from glaucofed_clients.nodes.flow import flow
from glaucofed_clients.nodes.heldout import kept_scores
from glaucofed_clients.site import Site
from glaucofed_common import splits
from glaucofed_common.evaluation import evaluate
from glaucofed_common.messages import Array, Instruction, Sum, Update
from glaucofed_common.modelfolder import Model
from glaucofed_common.models import fusion
from glaucofed_common.results import Results


@dataclass(frozen=True)
class Cohort:
    exams: DataFrame
    risks: Array  # (rows, inputs), from models that never saw the test patients
    fitted: Array  # validation rows with two risks or more
    tested: Array
    labels: Array  # of patients outside the test set: how many are positive, and how many there are

    @property
    def centre(self) -> float:
        return fusion.log_odds(*self.labels)

    @property
    def patients(self) -> int:
        return int(self.exams.loc[self.fitted, "draw"].nunique())

    def slopes(self, weights: Array) -> tuple[Array, Array]:
        return fusion.slopes(self.risks[self.fitted], *self._fitted_labels(), self.centre, weights)

    def loss(self, weights: Array) -> float:
        labels, share = self._fitted_labels()
        fused = fusion.fuse(self.risks[self.fitted], self.centre, weights)
        return float(-share @ np.log(np.where(labels == 1, fused, 1 - fused) + 1e-9))

    def evaluate(self, weights: Mapping[str, Array], others: Mapping[str, Array]) -> Results:
        arms = {arm: fusion.fuse(self.risks, self.centre, values) for arm, values in weights.items()} | dict(others)
        return evaluate(self.exams[self.tested], {arm: risks[self.tested] for arm, risks in arms.items()})

    def _fitted_labels(self) -> tuple[Array, Array]:
        rows = self.exams[self.fitted]
        return rows["label"].to_numpy(float), 1 / rows.groupby("draw")["exam"].transform("size").to_numpy(float)


def read_cohort(site: Site, inputs: Sequence[str]) -> Cohort:
    exams = site.exams()
    kept = [kept_scores(site, task, exams) for task in inputs]
    risks = np.column_stack([scores["risk"] for scores in kept])
    unseen = (np.column_stack([scores["tested"] for scores in kept]) | np.isnan(risks)).all(axis=1)
    part, labelled = splits.parts(exams["draw"]), exams["label"].notna().to_numpy()
    positive = exams[labelled & (part != splits.TEST)].groupby("draw")["label"].mean()
    return Cohort(
        exams,
        risks,
        fitted=labelled & (part == splits.VALIDATION) & fusion.joint(risks),
        tested=labelled & (part == splits.TEST) & unseen & np.isfinite(risks).any(axis=1),
        labels=np.array([positive.sum(), len(positive)], float),
    )


def fit(cohorts: Sequence[Cohort], rounds: int) -> Array:
    weights = np.ones(cohorts[0].risks.shape[1])
    for _ in range(rounds):
        gradients, hessians = zip(*(cohort.slopes(weights) for cohort in cohorts), strict=True)
        weights = fusion.newton_step(weights, np.sum(gradients, axis=0), np.sum(hessians, axis=0))
    return weights


class FusionNode:
    def __init__(self, site: Site) -> None:
        self.site = site

    def answer(self, instruction: Instruction) -> Update:
        cohort = read_cohort(self.site, instruction.values["inputs"])
        if instruction.final:
            return self._finish(instruction, cohort)
        gradient, hessian = cohort.slopes(instruction.arrays["weights"])
        present = DataFrame(np.isfinite(cohort.risks) & cohort.fitted[:, None])
        holds = present.groupby(cohort.exams["draw"].to_numpy()).any().to_numpy(int)
        both = holds.T @ holds
        return Update({"gradient": Sum(gradient, both.diagonal()), "hessian": Sum(hessian, both)})

    def pooled(self, sites: Mapping[str, Site], final: Instruction) -> dict[str, Results]:
        cohorts = {name: read_cohort(site, final.values["inputs"]) for name, site in sites.items()}
        weights = fit([cohort for name, cohort in cohorts.items() if name not in final.task.holdout], final.task.rounds)
        return {name: cohort.evaluate({"pooled": weights}, {}) for name, cohort in cohorts.items()}

    def _finish(self, instruction: Instruction, cohort: Cohort) -> Update:
        """The site keeps the consortium's weights only if they fit its validation patients better than equal ones."""
        names, offered = instruction.values["inputs"], instruction.arrays["weights"]
        plain = np.ones(len(names))
        effect = cohort.loss(plain) - cohort.loss(offered)
        inputs = {name: self.site.models.load(name) for name in names if name in self.site.models.tasks()}
        if inputs:
            preferred = {name: float(offered[names.index(name)]) for name in inputs if effect > 0}
            self.site.models.publish(fusion.bundle(instruction.task, inputs, cohort.centre, preferred))

        weights = {"federated": offered if effect > 0 else plain, "alone": fit([cohort], instruction.task.rounds)}
        present = np.isfinite(cohort.risks)
        with np.errstate(invalid="ignore"):
            others = {"baseline": np.nansum(cohort.risks, axis=1) / present.sum(axis=1)}
        others |= {f"only_{name}": cohort.risks[:, i] for i, name in enumerate(names) if present[:, i].any()}
        sums = {
            "labels": Sum(cohort.labels, min(cohort.labels[0], cohort.labels[1] - cohort.labels[0])),
            "effect": Sum(effect, cohort.patients),
            "tried": Sum(cohort.patients, cohort.patients),
        }
        return Update(sums, cohort.evaluate(weights, others) | flow(cohort.exams, cohort.tested))


def predict(model: Model, exams: DataFrame, cache: Path | None) -> DataFrame:
    parts = {name: assess(part, exams, cache) for name, part in fusion.unbundle(model).items()}
    risks = np.column_stack([part["risk"].to_numpy(float) for part in parts.values()])
    fused = fusion.fuse(risks, float(model.weights["centre"][0]), model.weights["weights"])
    remarks = zip(*(part["note"].fillna("") for part in parts.values()), strict=True)
    notes = [_note(list(parts), gave, said) for gave, said in zip(np.isfinite(risks), remarks, strict=True)]
    return DataFrame({"risk": fused, "note": notes}, index=exams.index)


def _note(names: Sequence[str], gave: Array, remarks: Sequence[str]) -> str:
    """Which inputs a risk rests on, if not on all, with their remarks. Without a risk: why each input gave none."""
    speaking = gave if gave.any() else ~gave
    said = [
        f"{name}: {remark}" for name, speaks, remark in zip(names, speaking, remarks, strict=True) if speaks and remark
    ]
    basis = [] if speaking.all() else [f"rests on {' and '.join(compress(names, gave))} only"]
    return "; ".join(basis + said)
