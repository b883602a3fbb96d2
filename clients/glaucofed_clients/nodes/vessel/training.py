"""One round of a site's training."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from glaucofed_clients.nodes.vessel.examples import EMPHASIS, MASK, Example
from glaucofed_clients.nodes.vessel.patches import cut_patches, disguise
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.models.hardware import device, seeded
from glaucofed_common.models.unet import UNet, is_per_kind
from glaucofed_common.settings.unet import ImageKind, UnetTask, thin_key

MOMENTUM = 0.8
GAIN_RATE = 0.15  # the learning rate of gains and biases, over that of kernels


def rate_at(task: UnetTask, number: int) -> float:
    """The learning rate of round `number`, from 1: a short rise, then a straight fall to nearly nothing."""
    return task.learning_rate * min(number / max(task.rounds / 25, 1), 1 - (number - 1) / task.rounds)


def train_round(
    weights: Arrays,
    examples: Sequence[Example],
    task: UnetTask,
    rate: float,
    preferred: Mapping[str, float],
    rng: np.random.Generator,
) -> tuple[dict[str, Array], float]:
    """The weights after `task.steps` steps, and the mean loss. The kinds of image take turns.

    `preferred` is `Preference.training`.
    """
    network = UNet.load(weights)
    kernels = [tensor for name, tensor in network.named_parameters() if not is_per_kind(name)]
    starts = [kernel.detach().clone() for kernel in kernels]
    momenta = [torch.zeros_like(kernel) for kernel in kernels]
    others = [tensor for name, tensor in network.named_parameters() if is_per_kind(name)]
    adam = torch.optim.Adam(others, rate * GAIN_RATE, betas=(MOMENTUM, 0.99), fused=True)
    kinds = rng.permutation(sorted({example.kind for example in examples})).tolist()
    planes = {kind: _choose(examples, kind, task, rng) for kind in kinds}
    total = 0.0
    with seeded(int(rng.integers(2**63))):
        for step in range(task.steps):
            kind = kinds[step % len(kinds)]
            batch = cut_patches(planes[kind], kind, task, rng).to(device())
            plane, shown = disguise(batch, kind)
            extra = preferred.get(thin_key(kind), 0.0) * batch[:, [EMPHASIS]]
            loss = _loss(network(plane, kind), batch[:, [MASK]].clamp(0, 1) * shown, extra * shown)
            network.zero_grad()
            loss.backward()
            adam.step()
            with torch.no_grad():
                for kernel, start, momentum in zip(kernels, starts, momenta, strict=True):
                    gradient = cast(Tensor, kernel.grad) + task.proximal * (kernel - start)
                    momentum.mul_(MOMENTUM).add_(gradient)
                    kernel.sub_(rate * _orthogonal(gradient + MOMENTUM * momentum))
            total += loss.item()
    return network.arrays(), total / task.steps


def _choose(examples: Sequence[Example], kind: ImageKind, task: UnetTask, rng: np.random.Generator) -> list[Array]:
    """The planes of as many images as one round can use, so that its cost does not grow with the site."""
    same = [example for example in examples if example.kind == kind]
    return [same[index].planes(task.size) for index in rng.permutation(len(same))[:64]]


def _loss(logits: Tensor, mask: Tensor, extra: Tensor) -> Tensor:
    """Cross-entropy, in which a pixel weighs 1 + `extra`, plus one minus the soft Dice of the batch."""
    entropy = functional.binary_cross_entropy_with_logits(logits, mask, 1 + extra)
    found = logits.sigmoid()
    return 2 * entropy + 1 - (2 * (found * mask).sum() + 1) / (found.sum() + mask.sum() + 1)


def _orthogonal(update: Tensor) -> Tensor:
    """The update with its singular values brought near 1, as the Muon optimiser does, by Newton-Schulz steps.

    It needs no history, so it loses little by starting afresh each round. `torch.optim.Muon` computes in bfloat16
    even on processors that must emulate it.
    """
    update = update / (update.norm() + 1e-12)
    for _ in range(4):
        gram = update @ update.T
        update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
    return update
