"""A site's rounds of training, on patches that are turned, scaled and recoloured as another camera might show them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from glaucofed_clients.nodes.vessel.examples import EMPHASIS, GREEN, MASK, RED, Example
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.models.hardware import device, seeded
from glaucofed_common.models.unet import UNet, is_per_kind
from glaucofed_common.settings.unet import ImageKind, UnetTask, thin_key

MOMENTUM = 0.8
GAIN_RATE = 0.15  # the learning rate of gains and biases, over that of kernels


@dataclass(frozen=True)
class Variation:
    """How far patches stray from their image. Ranges are drawn from on a log scale."""

    zoom: tuple[float, float]
    contrast: tuple[float, float]
    red: float  # the largest share of the red channel that is mixed into the green
    noise: float  # the largest standard deviation
    blur: float  # the largest share of a blurred copy


VARIATION = {
    "photo": Variation(zoom=(0.55, 1.2), contrast=(0.65, 1.4), red=0.35, noise=0.4, blur=1.0),
    "angiogram": Variation(zoom=(0.85, 1.2), contrast=(0.8, 1.25), red=0.0, noise=0.15, blur=0.3),
}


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
            batch = _patches(planes[kind], task, VARIATION[kind], rng).to(device())
            logits = network(_recolour(batch, VARIATION[kind]), kind)[:, 0]
            loss = _loss(logits, batch[:, MASK].clamp(0, 1), preferred.get(thin_key(kind), 0.0) * batch[:, EMPHASIS])
            network.zero_grad()
            loss.backward()
            adam.step()
            with torch.no_grad():
                for kernel, start, momentum in zip(kernels, starts, momenta, strict=True):
                    gradient = task.proximal * (kernel - start) + kernel.grad
                    momentum.mul_(MOMENTUM).add_(gradient)
                    kernel -= rate * _orthogonal(gradient + MOMENTUM * momentum)
            total += loss.item()
    return network.arrays(), total / task.steps


def _choose(examples: Sequence[Example], kind: ImageKind, task: UnetTask, rng: np.random.Generator) -> list[Array]:
    """The planes of as many images as one round can use, so that its cost does not grow with the site."""
    same = [example for example in examples if example.kind == kind]
    return [same[index].planes(task.size) for index in rng.permutation(len(same))[:64]]


def _patches(images: list[Array], task: UnetTask, variation: Variation, rng: np.random.Generator) -> Tensor:
    """(batch, 4, patch, patch), each at a random place, angle, mirroring and zoom."""
    patches = []
    for index in rng.integers(len(images), size=task.batch):
        planes = images[index]
        half = task.patch / 2 / np.exp(rng.uniform(*np.log(variation.zoom)))
        turn = half * np.exp(2j * np.pi * rng.random())
        reach = int(abs(turn.real) + abs(turn.imag)) + 2
        y, x = (int(side * rng.uniform(0.08, 0.92)) for side in planes.shape[1:])
        top, left = max(y - reach, 0), max(x - reach, 0)
        window = torch.tensor(planes[None, :, top : y + reach, left : x + reach]).float()
        axis = np.linspace(-1, 1, task.patch)
        places = complex(x - left, y - top) + turn * (rng.choice((-1, 1)) * axis + 1j * axis[:, None])
        grid = np.stack([places.real / window.shape[3], places.imag / window.shape[2]], axis=-1) * 2 - 1
        patches.append(
            functional.grid_sample(window, torch.tensor(grid[None], dtype=torch.float32), align_corners=False)
        )
    return torch.cat(patches)


def _recolour(batch: Tensor, variation: Variation) -> Tensor:
    """The network's input, (batch, 1, patch, patch), with another colour balance, sharpness, contrast and noise."""
    red, blur, contrast, noise = torch.rand(4, len(batch), 1, 1, 1, device=batch.device)
    plane = torch.lerp(batch[:, [GREEN]], batch[:, [RED]], variation.red * red**2)
    plane = torch.lerp(plane, functional.avg_pool2d(plane, 3, 1, 1), variation.blur * blur**2)
    low, high = variation.contrast
    return plane * low * (high / low) ** contrast + variation.noise * noise**2 * torch.randn_like(plane)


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
