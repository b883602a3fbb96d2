"""Gradient steps on series of photos, and their scores. The same code serves a round, `alone` and `pooled`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from glaucofed_clients.nodes.imaging.cohort import Reader, Series, groups, patients
from glaucofed_clients.nodes.imaging.encoder import Encoder
from glaucofed_common.messages import Array
from glaucofed_common.models.cnn_lstm import moments, moments_spec, scaling
from glaucofed_common.models.cnn_lstm_heads import Verdict, Visits
from glaucofed_common.models.hardware import device
from glaucofed_common.settings.cnn_lstm import CnnLstmTask

DECAY, MOST_DECAY = 0.125, 0.02
BACKBONE_RATE = 0.03  # of the head's learning rate
TUNED_AT_ONCE, FROZEN_AT_ONCE = 8, 512  # photos in one pass
MOST_VISITS = 24  # of a longer series, a training step takes the first visit and a random stretch


@dataclass(frozen=True)
class Trainer:
    """Trains and scores the encoder's network in place."""

    encoder: Encoder
    prior: bool = False
    read: Reader = field(default_factory=Reader)

    @property
    def task(self) -> CnnLstmTask:
        return self.encoder.task

    def verdict(self, series: Sequence[Series], rng: np.random.Generator | None = None) -> Verdict:
        features = self.encoder.features(self.read(series), rng)
        years = torch.from_numpy(np.concatenate([one.years for one in series])).to(device())
        verdict: Verdict = self.encoder.network.head(Visits(features, tuple(map(len, series)), years), self.prior)
        return verdict

    def loss(self, series: Sequence[Series], rng: np.random.Generator) -> Tensor:
        """Summed over the labelled visits and the head's branches."""
        verdict = self.verdict(series, rng)
        labels = verdict.logits.new_tensor(np.concatenate([one.labels for one in series]))
        counted = verdict.used & ~labels.isnan()
        return nn.functional.binary_cross_entropy_with_logits(
            verdict.branches[counted], labels.expand_as(counted)[counted], reduction="sum"
        )

    def optimiser(self, rate: float) -> torch.optim.Adam:
        """The backbone learns slowly, and so do the many weights that read the paper's flattened map."""
        weights = {name: weight for name, weight in self.encoder.network.named_parameters() if weight.requires_grad}
        slow = [weights.pop(name) for name in list(weights) if name.startswith(("backbone.", "head.gates."))]
        parts = [{"params": list(weights.values()), "lr": rate}, {"params": slow, "lr": rate * BACKBONE_RATE}]
        return torch.optim.Adam(parts, betas=(0.8, 0.99), fused=True)

    def step(
        self, batch: Sequence[Series], optimiser: torch.optim.Adam, rng: np.random.Generator, decay: float = 0.0
    ) -> float:
        """One update. Returns the mean loss."""
        visits, mean = max(sum(int(np.isfinite(one.labels).sum()) for one in batch), 1), 0.0
        optimiser.zero_grad()
        for group in self._passes(batch):
            loss = self.loss(group, rng) / visits
            loss.backward()
            mean += loss.item()
        self.encoder.network.head.decay(decay)
        optimiser.step()
        return mean

    def round(self, sites: Sequence[list[Series]], number: int, rng: np.random.Generator) -> float:
        """Round `number`, from 0, with as many steps as these sites would take between them. Returns the mean loss."""
        task, series = self.task, [one for site in sites for one in site]
        chances = np.concatenate([oversampling(site) * share(site) for site in sites])
        chances /= chances.sum()
        per_step = math.ceil(task.batch / (chances @ [min(len(one), MOST_VISITS) for one in series]))
        start = [
            (weight, weight.detach().clone()) for weight in self.encoder.network.parameters() if weight.requires_grad
        ]
        rate = task.learning_rate * cooling(task, number)
        optimiser, decay, losses = self.optimiser(rate), weight_decay(series), []
        for chosen in rng.choice(len(series), (task.steps * len(sites), per_step), p=chances):
            losses.append(self.step([shortened(series[index], rng) for index in chosen], optimiser, rng, decay))
            for weight, anchor in start if task.proximal else ():
                weight.data.lerp_(anchor, rate * task.proximal / (1 + rate * task.proximal))
        return float(np.mean(losses))

    def fit(self, sites: Sequence[list[Series]], seed: int) -> None:
        """All of a task's training, on these sites' series in one place."""
        if self.task.recipe != "paper":
            self.encoder.network.load(scaling(self.moments([one for site in sites for one in site])[0]))
        for number in range(self.task.rounds):
            self.round(sites, number, np.random.default_rng([seed, number]))

    @torch.no_grad()
    def moments(self, series: Sequence[Series]) -> tuple[Array, Array]:
        """The features' summed moments, and the patients behind each region's."""
        total = np.zeros(moments_spec(self.encoder.network.channels).shape)
        behind: list[set[int]] = [set() for _ in total[0]]
        for one in series:
            part = moments(self.encoder.features(self.read([one])).cpu().numpy())
            total += part
            for region in np.flatnonzero(part[0, :, 0]):
                behind[region].add(one.draw)
        return total, np.array([len(draws) for draws in behind])

    @torch.no_grad()
    def logits(self, series: Sequence[Series], rows: int) -> Array:
        """Log-odds for so many rows of examinations; NaN for those outside `series`."""
        logits = np.full(rows, np.nan)
        for group in self._passes(series):
            logits[np.concatenate([one.rows for one in group])] = self.verdict(group).logits.cpu().numpy()
        return logits

    def _passes(self, series: Sequence[Series]) -> list[list[Series]]:
        return list(groups(series, TUNED_AT_ONCE if self.task.tune else FROZEN_AT_ONCE))


def cooling(task: CnnLstmTask, number: int) -> float:
    """The learning rate's factor in a round. It falls, so that the sites end close to each other."""
    return 0.5 + 0.5 * math.cos(math.pi * number / task.rounds)


def weight_decay(series: Sequence[Series]) -> float:
    """Stronger for fewer and longer series. There a head could learn each eye by heart, and never see it change."""
    length = sum(map(len, series)) / len(series)
    return min(DECAY * math.pow(length, 1.5) / len(series), MOST_DECAY)


def share(series: Sequence[Series]) -> float:
    """A site's weight. It grows slowly with its patients, because each camera is worth learning."""
    return math.sqrt(min(patients(series) / 10_000, 1))


def oversampling(series: Sequence[Series]) -> Array:
    """Each series' chance of being drawn: half goes to those that ever turn positive, so no site's prevalence tells."""
    positive = np.array([(one.labels == 1).any() for one in series])
    chances = 1 / np.where(positive, positive.sum(), (~positive).sum())
    return np.asarray(chances / chances.sum())


def shortened(series: Series, rng: np.random.Generator) -> Series:
    if len(series) <= MOST_VISITS:
        return series
    start = int(rng.integers(1, len(series) - MOST_VISITS + 2))
    return series.take([0, *range(start, start + MOST_VISITS - 1)])
