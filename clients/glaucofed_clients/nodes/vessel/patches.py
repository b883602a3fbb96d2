"""Training patches, turned, scaled and recoloured as another camera might show them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from glaucofed_clients.nodes.vessel.examples import GREEN, MASK, RED
from glaucofed_common.messages import Array
from glaucofed_common.settings.unet import ImageKind, UnetTask


@dataclass(frozen=True)
class Variation:
    """How far patches stray from their image. Ranges are drawn from on a log scale."""

    zoom: tuple[float, float]
    contrast: tuple[float, float]
    red: float  # the largest share of the red channel that is mixed into the green
    noise: float  # the largest standard deviation
    blur: float  # the largest share of a blurred copy
    edges: float  # the share of patches that get a false edge, and of those that get a false rim


VARIATION = {
    "photo": Variation(zoom=(0.55, 1.2), contrast=(0.65, 1.5), red=0.35, noise=0.4, blur=1.0, edges=0.18),
    "angiogram": Variation(zoom=(0.85, 1.2), contrast=(0.85, 1.2), red=0.0, noise=0.15, blur=0.3, edges=0.0),
}


def cut_patches(images: list[Array], kind: ImageKind, task: UnetTask, rng: np.random.Generator) -> Tensor:
    """From `Example.planes`: (batch, 4, patch, patch), each at a random place, angle, mirroring and zoom.

    About half are centred on a vessel, so that the disc, where they crowd, is seen often.
    """
    axis, patches = np.linspace(-1, 1, task.patch), []
    for index in rng.integers(len(images), size=task.batch):
        planes = images[index]
        rows, columns = (rng.integers(side // 12, side - side // 12, 8) for side in planes.shape[1:])
        chosen = (planes[MASK, rows, columns] > 0.5).argmax()
        y, x = int(rows[chosen]), int(columns[chosen])
        turn = task.patch / 2 / np.exp(rng.uniform(*np.log(VARIATION[kind].zoom)) + 2j * np.pi * rng.random())
        reach = int(abs(turn.real) + abs(turn.imag)) + 2
        top, left = max(y - reach, 0), max(x - reach, 0)
        window = torch.tensor(planes[None, :, top : y + reach, left : x + reach]).float()
        places = complex(x - left, y - top) + turn * (rng.choice((-1, 1)) * axis + 1j * axis[:, None])
        grid = np.stack([places.real / window.shape[3], places.imag / window.shape[2]], axis=-1) * 2 - 1
        patches.append(functional.grid_sample(window, torch.tensor(grid[None]).float(), align_corners=False))
    return torch.cat(patches)


def disguise(batch: Tensor, kind: ImageKind) -> tuple[Tensor, Tensor]:
    """The network's input, with another colour balance, sharpness, contrast and noise, and where it shows the retina.

    Both are (batch, 1, patch, patch).
    """
    variation = VARIATION[kind]
    red, blur, contrast, noise, edge, rim, strength, softness = _chances(8, batch)
    plane = torch.lerp(batch[:, [GREEN]], batch[:, [RED]], variation.red * red**2)
    plane = torch.lerp(plane, functional.avg_pool2d(plane, 3, 1, 1), variation.blur * blur**2)
    low, high = variation.contrast
    plane = plane * low * (high / low) ** contrast + variation.noise * noise**2 * torch.randn_like(plane)

    # The edge of a lesion or a reflection: bright on one side and dark on the other.
    outward = _past_circle(batch, 0.05, 4)
    step = torch.tanh(outward / (0.8 + 3 * softness)) * torch.exp(-outward.abs() / 14)
    plane += (edge < variation.edges) * (1 + 3 * strength) * step
    # The rim of a lens: often a glow, then a dark line where the light falls off, then nothing.
    inward, has_rim = -_past_circle(batch, 2, 4), rim < variation.edges
    falling, glow = (torch.exp(-inward.clamp(0) / width) for width in (1 + 5 * softness, 12))
    plane += has_rim * (7 * strength * falling - 2.5 * red * glow)
    shown = ~(has_rim & (inward < 0))
    return plane * shown * (batch[:, [GREEN]] != 0), shown


def _chances(count: int, batch: Tensor) -> Tensor:
    """`count` random numbers from 0 to 1 for each patch, shaped to broadcast over it."""
    return torch.rand(count, len(batch), 1, 1, 1, device=batch.device)


def _past_circle(batch: Tensor, smallest: float, largest: float) -> Tensor:
    """Each pixel's signed distance from a random circle through its patch, whose radius is given in patch sides."""
    side, (size, bearing, shift) = batch.shape[-1], _chances(3, batch)
    radius, angle = side * smallest * torch.pow(largest / smallest, size), 2 * torch.pi * bearing
    axis, away = torch.arange(side, device=batch.device) - side / 2, radius - (shift - 0.2) * side / 2
    return torch.hypot(axis - away * angle.cos(), axis[:, None] - away * angle.sin()) - radius
