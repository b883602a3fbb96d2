"""What the backbone is shown of a prepared square: its middle, or a copy that is moved and recoloured."""

import numpy as np
import torch
from torch import Tensor, nn

from glaucofed_common.messages import Array
from glaucofed_common.models.hardware import device

MARGIN = 1.25  # a stored square over what is shown of it: room to shift, turn and zoom
TURN = np.radians(20)
CLOSER = 1.25  # the zoom of the second plain view
ZOOM = 0.25  # in natural logarithms, as are the next two
EXPOSURE, SATURATION = 0.2, 0.3
HUE = 0.15  # radians about the grey axis


def as_images(squares: Array) -> Tensor:
    """(photos, side, side, channels) uint8 to (photos, channels, side, side), from 0 to 1."""
    return torch.tensor(squares, device=device()).permute(0, 3, 1, 2) / 255


def middle(images: Tensor, size: int) -> Tensor:
    edge = (images.shape[-1] - size) // 2
    return images[..., edge : edge + size, edge : edge + size]


def plain_views(image: Tensor, size: int) -> Tensor:
    """Of (1, channels, side, side): its middle, and a closer look in the mirror."""
    closer = nn.functional.interpolate(middle(image, round(size / CLOSER)), size, mode="bicubic")
    return torch.cat([middle(image, size), closer.flip(-1)])


def moved(images: Tensor, size: int, shift: float, rng: np.random.Generator, zoom: float = 1.0) -> Tensor:
    """Each image mirrored or not, turned, zoomed by about `zoom`, and shifted by up to `shift` of its side."""
    count = len(images)
    scale = size / images.shape[-1] / zoom * np.exp(rng.uniform(-ZOOM, ZOOM, count))
    angle, mirror = rng.uniform(-TURN, TURN, count), rng.choice([-1, 1], count)
    right, down = rng.uniform(-2 * shift, 2 * shift, (2, count))
    cos, sin = np.cos(angle), np.sin(angle)
    matrices = (scale * np.array([[mirror * cos, -sin, right], [mirror * sin, cos, down]])).transpose(2, 0, 1)
    grid = nn.functional.affine_grid(images.new_tensor(matrices), [count, 3, size, size], align_corners=False)
    return nn.functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def recoloured(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Each RGB image with its brightness, contrast, saturation and hue jittered, in one pass."""
    brightness, contrast = np.exp(rng.uniform(-EXPOSURE, EXPOSURE, (2, len(images), 1, 1)))
    saturation = np.exp(rng.uniform(-SATURATION, SATURATION, (len(images), 1, 1)))
    hue = rng.uniform(-HUE, HUE, (len(images), 1, 1))
    grey, spin = np.full((3, 3), 1 / 3), np.cross(np.eye(3), np.ones(3) / 3**0.5)
    matrices = brightness * contrast * (grey + saturation * (np.cos(hue) * (np.eye(3) - grey) + np.sin(hue) * spin))
    level = images.new_tensor(brightness * (1 - contrast)) * images.mean(dim=(1, 2, 3))[:, None, None]
    return torch.baddbmm(level, images.new_tensor(matrices), images.flatten(2)).clamp_(0, 1).view(images.shape)


def as_from_other_cameras(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Each RGB image with another tone curve, colour response, focus, lighting and grain."""
    count, size = len(images), images.shape[-1]
    gamma, exposure, focus, across, down, grain = images.new_tensor(rng.uniform(-1, 1, (6, count, 1, 1, 1)))
    gain, leak = images.new_tensor(rng.uniform(-1, 1, (2, count, 3, 1, 1)))
    images = recoloured(images, rng).clamp(min=1e-4) ** (0.4 * gamma).exp()
    images = (images * (0.2 * gain + 0.3 * exposure + 0.1).exp()).clamp(max=1)
    line = torch.linspace(-1, 1, size, device=images.device)
    blur = torch.softmax(-0.5 * ((line[:, None] - line) / 0.03) ** 2, dim=1)
    images = torch.lerp(images, blur @ images @ blur.T, focus) * (1 + 0.25 * (across * line + down * line[:, None]))
    neighbour = images.roll(1, dims=1)
    images = images + 0.3 * leak * (neighbour - neighbour.mean(dim=(2, 3), keepdim=True))
    noise = images.new_tensor(rng.standard_normal((count, 1, size, size), np.float32))
    return torch.clamp(images + 0.006 * (1 + grain) * noise, 0, 1)
