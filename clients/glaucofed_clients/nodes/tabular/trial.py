"""Trying candidate preferences on validation patients, for the controller and for this site's own choice."""

from dataclasses import dataclass

import numpy as np

from glaucofed_clients.nodes.tabular.descent import Trainer
from glaucofed_clients.nodes.tabular.regression import Regression, cross_entropy, patient_mean
from glaucofed_common.messages import Array, Arrays, Sum

SHARE_PATIENTS = 10  # a site with this many validation patients has half a vote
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
        patients = np.array([self.trainer.study.table.patients(rows) for rows in self.rows])
        share = patients / (patients + SHARE_PATIENTS)
        gain, variance = np.stack([self.gain(member, 0) for member in range(len(patients))], axis=-1)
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


def run_trial(trainer: Trainer, weights: Arrays, rows: Array) -> Trial:
    """Each variant's loss on (members, rows), after an intercept that is fitted to this site's training patients."""
    study, variants = trainer.study, range(len(trainer.setup.layout.variants))
    logits = np.stack([trainer.logits(weights, np.full(len(rows), variant)) for variant in variants], axis=1)
    losses = []
    for member, judges in enumerate(rows):
        fitted = study.training[member]
        labels, shares = study.table.labels[fitted], study.table.weights(fitted)[fitted]
        priors = np.full((len(variants), 1), 3.0)
        shift = Regression(np.ones((len(labels), 1)), labels, shares, logits[member][:, fitted], priors).fit()
        losses.append(cross_entropy(logits[member][:, judges] + shift, study.table.labels[judges]))
    return Trial(trainer, rows, losses)
