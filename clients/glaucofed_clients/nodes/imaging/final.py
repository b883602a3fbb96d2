"""The last step at a site: calibrate the model, score it beside the others on the test patients, and keep it."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from pandas import DataFrame

from glaucofed_clients.nodes.flow import flow
from glaucofed_clients.nodes.heldout import keep_scores
from glaucofed_clients.nodes.imaging.arms import Calibration, prevalence, regression, visit_numbers
from glaucofed_clients.nodes.imaging.attention import attention_results
from glaucofed_clients.nodes.imaging.cohort import Cohort, Series, endpoint_labels, labelled, singles
from glaucofed_clients.nodes.imaging.encoder import Encoder
from glaucofed_clients.nodes.imaging.training import Trainer
from glaucofed_clients.site import Site
from glaucofed_common import splits
from glaucofed_common.bootstrap import Scored, figure, resamples
from glaucofed_common.evaluation import SIGNED, evaluate
from glaucofed_common.messages import Array, Instruction, Update
from glaucofed_common.modelfolder import Card, Model
from glaucofed_common.results import Figure, Results
from glaucofed_common.settings.cnn_lstm import COMPARED, SEGMENTER, Endpoint
from glaucofed_common.splits import TEST, TRAIN, VALIDATION


@dataclass(frozen=True)
class Study:
    """A cohort, split for one endpoint."""

    exams: DataFrame  # `label` is the endpoint's
    training: list[Series]
    unseen: list[Series]  # validation and test patients
    tested: Array  # per row

    @classmethod
    def of(cls, cohort: Cohort, endpoint: Endpoint) -> Self:
        exams = cohort.exams.assign(label=endpoint_labels(cohort.exams, endpoint))
        training, unseen = labelled(cohort.series(endpoint, TRAIN)), cohort.series(endpoint, VALIDATION, TEST)
        return cls(exams, training, unseen, (splits.parts(exams["draw"]) == TEST) & cohort.usable)

    def logits(self, trainer: Trainer) -> Array:
        return trainer.logits(self.unseen, len(self.exams))

    def calibration(self, logits: Array) -> Calibration:
        held = ~self.tested
        return Calibration.fitted(logits[held], self.exams["label"].to_numpy()[held], prevalence(self.training))

    def results(self, calibrated: Mapping[str, Array], plain: Mapping[str, Array]) -> Results:
        """`calibrated` holds log-odds that the site calibrates, and `plain` risks that are scored as they are."""
        lines = {arm: self.calibration(logits) for arm, logits in calibrated.items()}
        risks = {arm: lines[arm].risks(logits) for arm, logits in calibrated.items()} | dict(plain)
        thresholds = {arm: line.threshold for arm, line in lines.items()}
        return evaluate(self.exams[self.tested], {arm: risk[self.tested] for arm, risk in risks.items()}, thresholds)


def finish(site: Site, encoder: Encoder, cohort: Cohort, final: Instruction) -> Update:
    card, network = Card.model_validate(final.values["card"]), encoder.network
    trainer, study = Trainer(encoder, bool(card.preference.matrix)), Study.of(cohort, encoder.task.endpoint)
    weights = {name: array for name, array in final.arrays.items() if "/" not in name}
    rows = len(study.exams)

    network.load(final.frozen)
    baseline = regression(trainer, study.training, study.unseen, rows)
    alone = np.full(rows, np.nan)
    if 0 < prevalence(study.training) < 1:
        trainer.fit([study.training], final.seed)
        alone = study.logits(trainer)
    results = _compare_endpoints(trainer, cohort, final) if encoder.task.compare_endpoints else {}

    network.load(weights)
    logits = study.logits(trainer)
    calibrated = {"federated": logits, "alone": alone, "baseline": baseline}
    plain = {"global": Calibration().risks(logits)}
    if any(len(one) > 1 for one in study.unseen):
        calibrated["last_photo"] = trainer.logits(singles(study.unseen), rows)
        plain["visit_number"] = visit_numbers(study.unseen, rows)
    results |= study.results(calibrated, plain) | flow(study.exams, study.tested & study.exams["label"].notna())
    results |= attention_results(encoder, study.exams[study.tested], final.seed)

    line = study.calibration(logits)
    details = card.details | {"calibration": asdict(line)}
    card = card.model_copy(update={"threshold": line.threshold, "details": details})
    carried = {name: array for name, array in final.frozen.items() if trainer.prior or not name.startswith(SEGMENTER)}
    site.models.publish(Model(card, carried | weights))
    keep_scores(site, card.task.name, study.exams, line.risks(logits), study.tested)
    return Update(results=results)


def pooled_results(encoder: Encoder, cohorts: Mapping[str, Cohort], final: Instruction) -> dict[str, Results]:
    trainer = Trainer(encoder, bool(Card.model_validate(final.values["card"]).preference.matrix))
    studies = {name: Study.of(cohort, encoder.task.endpoint) for name, cohort in cohorts.items()}
    members = [study.training for name, study in studies.items() if study.training and name not in final.task.holdout]
    if not members:
        return {}
    encoder.network.load(final.frozen)
    trainer.fit(members, final.seed)
    return {name: study.results({"pooled": study.logits(trainer)}, {}) for name, study in studies.items()}


def _compare_endpoints(trainer: Trainer, cohort: Cohort, final: Instruction) -> Results:
    """Each endpoint's model on its own labels. All are resampled by the same patients, so differences are paired."""
    results: Results = {}
    aucs, behind = {}, {}
    for endpoint in COMPARED:
        prefix = "" if endpoint == trainer.task.endpoint else f"{endpoint}/"
        weights = {name.removeprefix(prefix): array for name, array in final.arrays.items() if name.startswith(prefix)}
        trainer.encoder.network.load(weights)
        study = Study.of(cohort, endpoint)
        logits, exams = study.logits(trainer), study.exams[study.tested]
        results |= {
            path.replace("federated/", f"endpoints/{endpoint}/"): result
            for path, result in study.results({"federated": logits}, {}).items()
            if path.startswith("federated/")
        }
        if exams["label"].notna().any():
            labels = exams["label"].to_numpy()
            scored = Scored(labels, np.where(np.isnan(labels), np.nan, logits[study.tested]), 0)
            aucs[endpoint] = np.concatenate([scored.metrics(w)["auc"] for w in resamples(exams["draw"].to_numpy())])
            behind[endpoint] = exams.loc[exams["label"].notna(), "draw"].nunique()
    for first, second in itertools.combinations(aucs, 2):
        difference, count = aucs[first] - aucs[second], min(behind[first], behind[second])
        results[f"endpoints/{first}_minus_{second}/auc"] = figure(difference, count, limits=SIGNED)
        if np.isfinite(difference[0]):
            drawn = difference[1:][np.isfinite(difference[1:])]
            p = 2 * (1 + min((drawn <= 0).sum(), (drawn >= 0).sum())) / (1 + len(drawn))
            results[f"endpoints/{first}_minus_{second}/p"] = Figure(value=min(p, 1), patients=count)
    return results
