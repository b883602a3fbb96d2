"""A site's terms of the relation sums. Each patient counts once, and every entry names the patients behind it."""

import numpy as np
import pandas as pd
import torch

from glaucofed_clients.nodes.tabular.arms import tested
from glaucofed_clients.nodes.tabular.descent import Trainer
from glaucofed_clients.nodes.tabular.study import Study
from glaucofed_common import splits
from glaucofed_common.graph import IOP, LARGEST_TERM, members
from glaucofed_common.graph_definitions import derived
from glaucofed_common.messages import Array, Instruction, Sum
from glaucofed_common.models.hardware import device
from glaucofed_common.models.network import as_tensors
from glaucofed_common.models.tri_lstm_reading import single_visits
from glaucofed_common.models.tri_lstm_relations import rises
from glaucofed_common.scoring import standardise

# Every pair of biomarkers is hidden in turn, so a row costs about P^3 / 2 steps. This many are spent on a site's rows.
STEPS = 12_000_000
FEWEST_PATIENTS, MOST_PATIENTS = 100, 1000
SAMPLE_STREAM = 1101


def relation_sums(trainer: Trainer, instruction: Instruction) -> dict[str, Sum]:
    study, setup = trainer.study, trainer.setup
    inputs = setup.layout.inputs
    categories = [instruction.values["categories"][name] for name in inputs]
    terms = derived(inputs, instruction.values["definitions"])
    rows = _sample(study, len(inputs))
    if not len(rows):
        return {}
    # Out of fold, a network cannot pass off what it has memorised as a relation.
    judges = tested(study, setup.layout)[0, rows]
    judges = np.where(judges < 0, study.members[-1], judges)
    rise, group_rise = np.full((len(rows), len(inputs), len(inputs)), np.nan), np.full((len(rows), len(inputs)), np.nan)
    for member in np.unique(judges):
        weights = as_tensors({name: instruction.arrays[name][[member]] for name in trainer.parameters}, device())
        z = study.z(setup, member, rows[judges == member])
        if not np.isnan(z).all():
            found = rises(weights, z, categories, terms, instruction.rng(int(member)))
            rise[judges == member], group_rise[judges == member] = found

    patient, sick = study.table.patient[rows], study.table.labels[rows] == 1
    z = study.z(setup, study.members[-1], rows)
    means, healthy_patients = (part[: len(inputs)] for part in healthy_means(study))
    healthy = standardise(np.where(healthy_patients >= study.least, means, np.nan), setup.mean[-1], setup.sd[-1])
    known = np.isfinite(healthy)
    # With the mean of all, which scaling has told, the healthy mean gives away that of the ill.
    ill = study.training[-1] & (study.table.labels == 1)
    rarer = np.minimum(
        healthy_patients, study.table.holders(~np.isnan(study.z(setup, study.members[-1])) & ill[:, None])
    )
    return {
        "rise": _moments(rise, patient),
        "group_rise": _moments(group_rise, patient),
        "with_iop": _moments(_with_iop(z, inputs), patient),
        "influence": _moments(_influences(trainer, instruction, z[sick], healthy), patient[sick]),
        "healthy": Sum([healthy_patients * known, healthy_patients * np.nan_to_num(healthy)], rarer),
    }


def healthy_means(study: Study) -> tuple[Array, Array]:
    """Per biomarker: its mean over the training rows without glaucoma, and the patients behind that."""
    table, values = study.table, study.values(study.members[-1])
    rows = study.training[-1] & (table.labels == 0)
    weights, present = table.weights(rows), ~np.isnan(values)
    means = weights @ np.nan_to_num(values) / np.maximum(weights @ present, 1e-9)
    return means, table.holders(present & rows[:, None])


def _sample(study: Study, inputs: int) -> Array:
    """The first and the last row of as many patients as the time allows."""
    table, present = study.table, ~np.isnan(study.table.values[:, :inputs])
    rows = np.flatnonzero(present.any(axis=1))
    _, first = np.unique(table.patient[rows], return_index=True)
    _, last = np.unique(table.patient[rows[::-1]], return_index=True)
    count = np.clip(STEPS // max(present.any(axis=0).sum(), 1) ** 3, FEWEST_PATIENTS, MOST_PATIENTS)
    chosen = np.argsort(splits.uniform(table.draws[table.patient[rows[first]]], SAMPLE_STREAM))[:count]
    return np.union1d(rows[first[chosen]], rows[::-1][last[chosen]])


def _moments(values: Array, patient: Array) -> Sum:
    """(3, ...): the patients who have a value, and the sums of their mean values and of the squares of those."""
    flat = values.reshape(len(values), int(np.prod(values.shape[1:]))).clip(-LARGEST_TERM, LARGEST_TERM)
    means = pd.DataFrame(flat).groupby(patient).mean()
    sums = np.array([means.count(), means.sum(), (means**2).sum()]).reshape(3, *values.shape[1:])
    return Sum(sums, sums[0])


def _with_iop(z: Array, inputs: tuple[str, ...]) -> Array:
    """(rows, inputs), whose mean is each biomarker's correlation with IOP at this site."""
    if IOP not in inputs:
        return np.full(z.shape, np.nan)
    pressure = z[:, [inputs.index(IOP)]]
    both = pd.DataFrame(z + 0 * pressure), pd.DataFrame(pressure + 0 * z)
    first, second = ((frame - frame.mean()) / frame.std() for frame in both)
    return np.asarray(first * second)


def _influences(trainer: Trainer, instruction: Instruction, z: Array, healthy: Array) -> Array:
    """(rows, nodes): the published member's log-odds for one visit, less what they are with a node's healthy means."""
    inputs, published = trainer.setup.layout.inputs, trainer.study.members[-1]
    nodes = np.array([np.isin(inputs, names) for names in members(instruction.values["categories"]).values()])
    changed = nodes & np.isfinite(healthy) & ~np.isnan(z)[:, None]
    row, node = np.nonzero(changed.any(axis=2))
    influences = np.full(changed.shape[:2], np.nan)
    if len(row):
        shown = np.concatenate([z, np.where(changed[row, node], healthy, z[row])], dtype=np.float32)[None]
        weights = as_tensors({name: instruction.arrays[name][[published]] for name in trainer.parameters}, device())
        output = trainer.network.forward(weights, single_visits(torch.from_numpy(shown).to(device())), None)
        logits = output.logits.cpu().numpy().ravel()
        influences[row, node] = logits[row] - logits[len(z) :]
    return influences
