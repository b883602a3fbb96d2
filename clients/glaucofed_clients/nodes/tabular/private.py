"""A round under patient-level differential privacy. Only the published member is trained.

Nothing here may depend on the data except through the mechanism: no count, no leak check, no intercept of the site's
own. Adam makes the size of a step independent of the number of patients, which therefore need not be known.
"""

from collections.abc import Collection

import numpy as np
import torch

from glaucofed_clients.nodes.base import weight_update
from glaucofed_clients.nodes.tabular.batches import Lesson, Subsets, batch_of, preferred
from glaucofed_clients.nodes.tabular.descent import Trainer, loss
from glaucofed_clients.nodes.tabular.optimiser import Optimiser
from glaucofed_clients.nodes.tabular.table import PADDING
from glaucofed_clients.privacy import Mechanism
from glaucofed_clients.site import Site
from glaucofed_common.messages import Array, Instruction, Sum
from glaucofed_common.models.hardware import device
from glaucofed_common.models.network import Output
from glaucofed_common.scoring import standardise
from glaucofed_common.stack import Forms

RATE = 0.02
SERIES_PER_PATIENT = 4  # drawn afresh in each step
SHARE = 0.5


def private_round(site: Site, trainer: Trainer, instruction: Instruction, columns: Collection[str]) -> dict[str, Sum]:
    """`columns` are the inputs that this site keeps, which counts as public."""
    task, layout, table = trainer.task, trainer.setup.layout, trainer.study.table
    rows = trainer.study.training[-1]
    if (patients := table.patients(rows)) < trainer.study.least:
        return {}
    rounds, variant = task.rounds - instruction.values["tried_rounds"], instruction.values["promoted"]
    mechanism = Mechanism(site, instruction, steps=rounds * task.steps, rate=task.private_rate)
    mechanism.charge(task.steps)

    held = np.zeros((len(layout.variants) * layout.members, len(layout.inputs)), bool)
    place = (variant + 1) * layout.members - 1
    held[place] = [name in columns for name in layout.inputs] & np.isfinite(trainer.setup.mean[-1])
    stack = trainer.flatten(instruction.arrays)
    shares = {name: part.spread(held) for name, part in trainer.parameters.items()}
    free = trainer.flatten(shares)[[place]]
    flat = stack[[place]].requires_grad_()
    optimiser = Optimiser("adam", flat, RATE * trainer.rate(instruction.round))

    windows = table.windows(task.visits)
    windows = windows[(rows[windows] & (windows != PADDING)).any(axis=1)]
    owners = table.patient[windows[:, 0]]
    rng = mechanism.generator()
    generator = torch.Generator(device()).manual_seed(int(rng.integers(2**63)))
    for _ in range(task.steps):
        chosen = _series_of(np.intersect1d(mechanism.sample(len(table.draws)), owners), windows, owners, rng)
        gradients = np.zeros((0, flat.shape[1]), np.float32)
        if len(chosen):
            lesson = _lesson(trainer, chosen, layout.variants[variant], rng)
            copies = flat.detach().expand(len(chosen), -1).clone().requires_grad_()
            output = trainer.network.forward(trainer.unflatten(copies), lesson.batch, generator)
            # a further loss would use up the clipped norm, so only the verdict trains
            _, total = loss(task, Output(output.logits), lesson, copies.new_zeros(len(copies)))
            gradients = (torch.autograd.grad(total, copies)[0] * free).cpu().numpy()
        optimiser.step(torch.from_numpy(mechanism.noised_sum(gradients)).to(device()) * free)

    stack[place] = flat.detach()[0]
    return weight_update(instruction, trainer.arrays(stack), share=SHARE, patients=patients, loss=0, held=shares)


def _series_of(patients: Array, windows: Array, owners: Array, rng: np.random.Generator) -> Array:
    """(patients, series, visits) row numbers: a few of each patient's windows, in random order."""
    order = np.lexsort((rng.random(len(owners)), owners))
    first, last = (np.searchsorted(owners[order], patients, side) for side in ("left", "right"))
    places = first[:, None] + np.arange(min(SERIES_PER_PATIENT, (last - first).max(initial=1)))
    return np.where((places < last[:, None])[..., None], windows[order[np.minimum(places, len(order) - 1)]], PADDING)


def _lesson(trainer: Trainer, rows: Array, forms: Forms, rng: np.random.Generator) -> Lesson:
    """One member per patient, so that ordinary backpropagation gives each patient's gradient."""
    table, setup = trainer.study.table, trainer.setup
    z = standardise(table.values[rows][..., : len(setup.layout.inputs)], setup.mean[-1], setup.sd[-1])
    z[rows == PADDING] = np.nan
    z = Subsets.draw(z.shape, trainer.task.hide, rng).hide(z, setup.layout, forms)
    batch = batch_of(table, rows, preferred(z, setup, forms, slice(-1, None)), ~np.isnan(z), device())
    counted = table.labelled[rows] & (rows != PADDING)
    arrays = np.nan_to_num(table.labels[rows]), counted / counted.sum(axis=(1, 2), keepdims=True)
    return Lesson(batch, *(torch.tensor(array, dtype=torch.float32, device=device()) for array in arrays))
