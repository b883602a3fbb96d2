"""Trying candidate preferences on validation patients, for the controller and for this site's own choice."""

from dataclasses import dataclass

import numpy as np

from glaucofed_clients.nodes.tabular.descent import Trainer
from glaucofed_clients.nodes.tabular.regression import Regression, cross_entropy, patient_mean
from glaucofed_common.messages import Array, Arrays, Sum

SHARE_PATIENTS = 10  # a site with this many validation patients has half a vote
LOUDEST_VOTE = 0.05  # in loss, or two standard errors if that is more: one site cannot outvote the rest
OFFSET_DEVIATION = 2.0
SUBSET_DRAWS = 3
DISSENT = 1.5  # standard errors by which a site's own patients must overrule the controller


@dataclass(frozen=True)
class Trial:
    trainer: Trainer
    rows: Array  # (members, rows): the patients that judge
    losses: list[Array]  # per member: (variants, its rows)

    def gain(self, member: int, against: int) -> tuple[Array, Array]:
        """(variants,): the fall in loss from one variant to each, and its variance."""
        rows, table, losses = self.rows[member], self.trainer.study.table, self.losses[member]
        if not rows.any():
            return np.zeros(len(losses)), np.zeros(len(losses))
        return patient_mean(losses[against] - losses, table.weights(rows)[rows], table.patient[rows])

    def sums(self) -> dict[str, Sum]:
        """Every variant against every other, as (3, incumbents, challengers, members)."""
        patients = np.array([self.trainer.study.table.patients(rows) for rows in self.rows])
        share = patients / (patients + SHARE_PATIENTS)
        variants = range(len(self.trainer.setup.layout.variants))
        pairs = [[self.gain(member, against) for against in variants] for member in range(len(patients))]
        gain, variance = np.transpose(pairs, (2, 1, 3, 0))
        loudest = np.maximum(LOUDEST_VOTE, 2 * np.sqrt(variance))
        gain = gain.clip(-loudest, loudest)
        return {"trial": Sum([share * np.ones_like(gain), share * gain, share**2 * variance], patients)}

    def choice(self, promoted: Array) -> Array:
        """(members,): the promoted variant, unless another does clearly better here."""
        chosen = promoted.copy()
        for member, rows in enumerate(self.rows):
            gain, variance = self.gain(member, promoted[member])
            assured = gain - DISSENT * np.sqrt(variance)
            if assured.max() > 0 and self.trainer.study.table.patients(rows) >= SHARE_PATIENTS:
                chosen[member] = assured.argmax()
        return chosen


def own_trial(trainer: Trainer, weights: Arrays, rows: Array) -> Trial:
    """For this site's choice: on (members, rows) as they were measured."""
    return Trial(trainer, rows, _losses(trainer, weights, rows, None))


def shared_trial(trainer: Trainer, weights: Arrays, seed: int) -> Trial:
    """For the global model, which must serve any hospital: on validation patients with random subsets of biomarkers."""
    rows, draws = trainer.study.validation, SUBSET_DRAWS if trainer.task.hide else 0
    seeds = [None, *([seed, draw] for draw in range(draws))]
    losses = zip(*(_losses(trainer, weights, rows, subsets) for subsets in seeds), strict=True)
    return Trial(trainer, rows, [np.mean(member, axis=0) for member in losses])


def _losses(trainer: Trainer, weights: Arrays, rows: Array, subsets: list[int] | None) -> list[Array]:
    """Per member (variants, its rows), after an intercept that is fitted to this site's training patients."""
    study, variants = trainer.study, range(len(trainer.setup.layout.variants))
    logits = [
        trainer.logits(weights, np.full(len(rows), variant), np.random.default_rng(subsets) if subsets else None)
        for variant in variants
    ]
    losses = []
    for judges, fitted, scores in zip(rows, study.training, np.stack(logits, axis=1), strict=True):
        labels, shares = study.table.labels[fitted], study.table.weights(fitted)[fitted]
        priors = np.full((len(variants), 1), OFFSET_DEVIATION)
        shift = Regression(np.ones((len(labels), 1)), labels, shares, scores[:, fitted], priors).fit()
        losses.append(cross_entropy(scores[:, judges] + shift, study.table.labels[judges]))
    return losses
