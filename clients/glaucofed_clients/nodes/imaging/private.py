"""A round under patient-level differential privacy. Only the head is trained, on a frozen backbone's features.

Nothing here may depend on the data except through the mechanism: there is no oversampling, and no count sets a weight.
"""

from collections import defaultdict

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from glaucofed_clients.nodes.base import weight_update
from glaucofed_clients.nodes.imaging.cohort import Series
from glaucofed_clients.nodes.imaging.training import Trainer, cooling, shortened
from glaucofed_clients.privacy import Mechanism
from glaucofed_clients.site import Site
from glaucofed_common.messages import Instruction, Sum

STEPS = 4  # per round
SAMPLED = 0.25  # of the patients, in each step
CLIP = 0.5
SHARE = 0.1


def private_round(site: Site, trainer: Trainer, instruction: Instruction, series: list[Series]) -> dict[str, Sum]:
    task, head = trainer.task, trainer.encoder.network.head
    mechanism = Mechanism(site, instruction, steps=task.rounds * STEPS, rate=SAMPLED, clip=CLIP)
    mechanism.charge(STEPS)
    by_patient = defaultdict(list)
    for one in series:
        by_patient[one.draw].append(one)
    patients, weights = list(by_patient.values()), list(head.parameters())
    sizes = [weight.numel() for weight in weights]
    optimiser = trainer.optimiser(task.learning_rate * cooling(task, (instruction.round - 1) % task.rounds))
    rng = mechanism.generator()
    for _ in range(STEPS):
        chosen = mechanism.sample(len(patients))
        gradients = np.zeros((len(chosen), sum(sizes)), np.float32)
        for row, index in enumerate(chosen):
            loss = trainer.loss([shortened(one, rng) for one in patients[index]], rng)
            parts = torch.autograd.grad(loss, weights, materialize_grads=True)
            gradients[row] = parameters_to_vector(parts).cpu().numpy()
        for weight, part in zip(weights, torch.from_numpy(mechanism.noised_sum(gradients)).split(sizes), strict=True):
            weight.grad = part.view_as(weight).to(weight.device)
        optimiser.step()
    return weight_update(instruction, trainer.encoder.network.trained(), share=SHARE, patients=len(patients), loss=0)
