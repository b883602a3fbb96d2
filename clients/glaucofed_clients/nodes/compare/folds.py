"""A site's labelled examinations in folds, and the training and scoring of a study's networks on them.

Shapes: E entrants, V variants of each, K folds, N rows, P biomarkers.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from pandas import DataFrame

from glaucofed_clients.nodes.tabular.optimiser import Optimiser
from glaucofed_clients.nodes.tabular.study import with_tests
from glaucofed_clients.nodes.tabular.table import Table, read_table
from glaucofed_common import splits
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.models.contest import Contest
from glaucofed_common.models.hardware import device
from glaucofed_common.scoring import standardise
from glaucofed_common.settings.compare import Entrant, StudyTask

ROWS_AT_ONCE = 4096  # in scoring, over all folds


@dataclass(frozen=True)
class Folds:
    table: Table
    fold: Array  # (N,): the one in which a row is tested
    z: Array  # (K, N, P), scaled by this site's training rows; NaN where absent or leaking
    training: Array  # (E, K, N): a row's weight; 0 in its own fold, and where it lacks what the entrant needs
    scored: Array  # (E, N) bool
    offset: Array  # (E, K): the log-odds of glaucoma at this site, which no network then has to learn

    @property
    def draws(self) -> Array:
        """(N,)"""
        return np.asarray(self.table.draws[self.table.patient])


def make_folds(exams: DataFrame, entrants: Sequence[Entrant], inputs: Sequence[str], count: int) -> Folds:
    table = read_table(exams[exams["label"].notna()], inputs)
    fold = splits.folds(table.draws[table.patient], count)
    study = with_tests(table, fold == np.arange(count)[:, None])
    z = np.array([_scaled(study.values(member), study.training[member]) for member in study.members], np.float32)

    usable = np.tile(table.labelled, (len(entrants), count, 1))
    for rows, entrant in zip(usable, entrants, strict=True):
        for group in entrant.needs.values():
            rows &= ~np.isnan(z[..., np.isin(inputs, group)]).all(axis=2)
    training = np.array([[table.weights(rows) for rows in folds] for folds in usable & ~study.test], np.float32)
    positive = training @ np.nan_to_num(table.labels)
    negative = training.sum(axis=2) - positive
    learnt = (np.minimum(positive, negative) > 1e-3)[..., None]
    offset = np.log((positive + 1) / (negative + 1))
    return Folds(table, fold, z, training * learnt, (usable & study.test & learnt).any(axis=1), offset)


def _scaled(values: Array, training: Array) -> Array:
    with warnings.catch_warnings(action="ignore"):  # a biomarker that no training row has gets no mean
        mean, sd = np.nanmean(values[training], axis=0), np.nanstd(values[training], axis=0)
    return standardise(values, mean, np.where(sd > 1e-6 * abs(mean), sd, 1))


def train(
    contest: Contest, folds: Folds, task: StudyTask, start: Arrays, number: int, decay: float, rng: np.random.Generator
) -> tuple[dict[str, Array], float]:
    """Round `number`, from 1: the new weights, and the networks' mean loss at the last step."""
    flat = _tensor(np.concatenate([array.ravel() for array in start.values()]))
    weights, anchor = _named(flat, start), flat.clone()
    shrink = _tensor(decay * np.concatenate([contest.decay(name, array).ravel() for name, array in start.items()]))
    optimiser = Optimiser(task.local_optimiser, flat, task.learning_rate * (1 - (number - 1) / task.rounds))
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    offset = _tensor(folds.offset[:, None, :, None])
    for step in range(task.steps):
        if not step or len(folds.fold) > task.batch:
            values, labels, share = _batch(folds, task.batch, rng)
        logits, backward = contest.forward(weights, values, generator)
        risk = logits.add_(offset).sigmoid_()
        slope = (risk - labels).mul_(share)  # of the cross-entropy, by the logits
        gradients = backward(slope.mul_(2 * risk * (1 - risk)) if task.loss == "mse" else slope, share)
        gradient = torch.cat([part.flatten() for part in gradients.values()]).addcmul_(shrink, flat)
        optimiser.step(gradient.add_(flat - anchor, alpha=task.proximal) if task.proximal else gradient)
    errors = (risk - labels) ** 2 if task.loss == "mse" else -(1 - (risk - labels).abs()).clamp(min=1e-7).log()
    mean = (errors.mean(1, keepdim=True) * share).sum() / share.sum().clamp(min=1)
    return {name: tensor.numpy() for name, tensor in _named(flat.cpu(), start).items()}, float(mean)


def _named(flat: torch.Tensor, like: Arrays) -> dict[str, torch.Tensor]:
    parts = flat.split([array.size for array in like.values()])
    return {name: part.view(like[name].shape) for name, part in zip(like, parts, strict=True)}


def _batch(folds: Folds, size: int, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Z-scores (K, B, P), labels (K, B), and each row's share (E, 1, K, B) of a network's loss.

    All folds get the same rows. A fold's test rows, which have no share, are sorted last and mostly cut off.
    """
    count = len(folds.fold)
    drawn = rng.choice(count, size, replace=False) if count > size else np.arange(count)
    rows = drawn[_first(folds.fold[drawn] != np.arange(len(folds.z))[:, None])]
    places = rows + count * np.arange(len(rows))[:, None]
    share = folds.training.reshape(len(folds.training), 1, -1).take(places, axis=2)
    share /= np.maximum(share.sum(axis=3, keepdims=True), 1e-9)
    values = folds.z.reshape(-1, folds.z.shape[2]).take(places, axis=0)
    # In memory, rows come last, as the networks want them.
    return _tensor(values.mT).mT, _tensor(folds.table.labels[rows] == 1), _tensor(share)


def _first(wanted: Array) -> Array:
    """(K, B): the places of each fold's `wanted` (K, rows), filled up with others to one length."""
    return np.argsort(~wanted, axis=1, kind="stable")[:, : wanted.sum(axis=1).max()]


@torch.no_grad()
def evidence(contest: Contest, folds: Folds, trained: Arrays) -> Array:
    """(E, V, N): each row's log-odds less the offset, out of fold; NaN where an entrant does not score it.

    A fold's offset is low when its test patients are often ill, so ranking with it would push every AUC down.
    """
    weights = {name: _tensor(array) for name, array in trained.items()}
    logits = np.zeros((len(folds.scored), len(contest.variants), len(folds.fold)), np.float32)
    fold = np.arange(len(folds.z))[:, None]
    tested, size = _first(folds.fold == fold), ROWS_AT_ONCE // len(fold)
    for rows in np.split(tested, range(size, tested.shape[1], size), axis=1):
        own, (found, _) = folds.fold[rows] == fold, contest.forward(weights, _tensor(folds.z[fold, rows]), None)
        logits[..., rows[own]] = found.cpu().numpy()[..., own]
    return np.where(folds.scored[:, None], logits, np.nan)


def _tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(array, np.float32, order="C")).to(device())
