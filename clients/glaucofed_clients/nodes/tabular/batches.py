"""What the network is fed: random subsets of biomarkers in training, each variant's preference, and whole tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from glaucofed_clients.nodes.tabular.study import Study
from glaucofed_clients.nodes.tabular.table import PADDING, Table
from glaucofed_common.messages import Array
from glaucofed_common.models.network import Batch
from glaucofed_common.scoring import complete
from glaucofed_common.settings.biomarkers import BiomarkerTask
from glaucofed_common.stack import MATRIX, TOGETHER, TRAINING, WEIGHT, Forms, Layout, Setup

BLOCK = 1_000_000  # values that are prepared at once, per variant


@dataclass(frozen=True)
class Lesson:
    batch: Batch
    labels: Tensor  # (members, series, visits)
    weights: Tensor  # the same shape: 0 where there is no label; a member's add up to 1


def preferred(z: Array, setup: Setup, forms: Forms, members: Array | slice = slice(None)) -> Array:
    """(members, series, visits, inputs) z-scores with gaps, as one variant's network reads them."""
    rows = z.reshape(len(z), -1, z.shape[-1])
    if MATRIX in forms:
        matrices = np.broadcast_to(setup.correlation[members], (len(z), z.shape[-1], z.shape[-1]))
        values = np.array(list(map(complete, rows, matrices)))
    else:
        values = complete(rows, None)
    if WEIGHT in forms:
        values *= setup.factors[members, None].astype(np.float32)
    return values.reshape(z.shape)


def batch_of(table: Table, rows: Array, values: Array, present: Array, device: torch.device) -> Batch:
    """`rows` broadcasts to (members, series, visits)."""
    valid = np.broadcast_to(rows != PADDING, values.shape[:-1])
    elapsed = table.elapsed[rows] * valid if rows.shape[-1] > 1 else np.zeros(valid.shape, np.float32)
    arrays = values.astype(np.float32, copy=False), present, elapsed, valid.copy()
    return Batch(*(torch.from_numpy(array).to(device) for array in arrays))


def gather(study: Study, setup: Setup, rows: Array, members: Sequence[int]) -> Array:
    """Z-scores for (members, series, visits) row numbers."""
    z = np.array([study.z(setup, member, chosen) for member, chosen in zip(members, rows, strict=True)])
    z[rows == PADDING] = np.nan
    return z


@dataclass(frozen=True)
class Subsets:
    """Random subsets of biomarkers, so that the model is of use at a hospital that has only some."""

    places: Array  # (members, series, 1, inputs) in [0, 1)
    cuts: Array  # (members, series, 1, 1): a biomarker is hidden if its place is below

    @classmethod
    def draw(cls, shape: tuple[int, ...], share: float, rng: np.random.Generator) -> "Subsets":
        members, series, _, inputs = shape
        cuts = rng.random((members, series, 1, 1), np.float32) * (rng.random((members, series, 1, 1)) < share)
        return cls(rng.random((members, series, 1, inputs), np.float32), cuts)

    def hide(self, z: Array, layout: Layout, forms: Forms = ()) -> Array:
        """Associated biomarkers share a place under `TOGETHER`. A visit that would lose everything loses nothing."""
        leader = {name: group[0] for group in layout.together for name in group if TOGETHER in forms}
        hidden = self.places < self.cuts
        if leader:
            hidden = hidden.take([layout.inputs.index(leader.get(name, name)) for name in layout.inputs], axis=-1)
        return np.where(hidden & ~(hidden | np.isnan(z)).all(axis=-1, keepdims=True), np.nan, z)


def lessons(
    study: Study, setup: Setup, task: BiomarkerTask, rows: Array, rng: np.random.Generator, device: torch.device
) -> Iterator[Lesson]:
    """One round's steps over (members, rows). All variants see the same series, so they differ by preference alone."""
    table, layout = study.table, setup.layout
    windows = table.windows(task.visits)
    weights = np.array([table.weights(chosen) for chosen in rows], np.float32)
    drawn = np.array([_draw(windows, member, task.steps * task.batch, rng) for member in weights])
    per_block = max(BLOCK // (drawn[:, : task.batch].size * len(layout.inputs)), 1) * task.batch
    for start in range(0, drawn.shape[1], per_block):
        chosen = drawn[:, start : start + per_block]
        values, present = _variants(gather(study, setup, chosen, study.members), setup, task.hide, rng)
        share = np.take_along_axis(weights[:, None], chosen, axis=2) * (chosen != PADDING)
        share /= np.maximum(share.sum(axis=2, keepdims=True), 1e-9) * task.batch
        chosen, share = (np.tile(array, (len(layout.variants), 1, 1)) for array in (chosen, share))
        labels = np.nan_to_num(table.labels).astype(np.float32)[chosen]
        for first in range(0, chosen.shape[1], task.batch):
            longest = (chosen[:, first : first + task.batch] != PADDING).sum(axis=2).max()
            part = np.s_[:, first : first + task.batch, :longest]
            batch = batch_of(table, chosen[part], values[part], present[part], device)
            yield Lesson(batch, *(torch.from_numpy(array[part]).to(device) for array in (labels, share)))


def _draw(windows: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Windows in proportion to their weight, evenly spaced and then shuffled: the nearest thing to whole epochs."""
    edges = np.cumsum((weights[windows] * (windows != PADDING)).sum(axis=1), dtype=float)
    points = (rng.permutation(count) + rng.random()) / count * edges[-1]
    return np.asarray(windows[np.minimum(np.searchsorted(edges, points, side="right"), len(windows) - 1)])


def _variants(z: Array, setup: Setup, hide: float, rng: np.random.Generator) -> tuple[Array, Array]:
    subsets = Subsets.draw(z.shape, hide, rng)
    swapped = rng.random(subsets.places.shape, np.float32) < setup.scramble[:, None, None]
    plain, values, present = subsets.hide(z, setup.layout), [], []
    for forms in setup.layout.variants:
        shown = plain
        if TRAINING in forms or TOGETHER in forms:
            shown = np.where(swapped & ~np.isnan(z), np.roll(z, 1, axis=1), z) if TRAINING in forms else z
            shown = subsets.hide(shown, setup.layout, forms)
        values.append(preferred(shown, setup, forms))
        present.append(~np.isnan(shown))
    return np.concatenate(values), np.concatenate(present)
