"""A small U-Net for vessels in fundus photos and angiograms.

Both kinds of image share every kernel, and each has its own gain and bias per channel. There is no BatchNorm, so no
statistic has to be averaged and a patch is treated as the whole image is. The first layer halves the resolution and
the last one restores it, which saves three quarters of the work.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from glaucofed_common.messages import Array, Arrays
from glaucofed_common.models.hardware import device, fast_precision, seeded
from glaucofed_common.settings.unet import IMAGE_KINDS, ImageKind

STRIDE = 8  # of the coarsest level: an input's sides are multiples of this
CALIBRE, FURTHEST = 4.0, 0.65  # the mean width of vessels at which the network does best, and the least zoom
MARGIN = 16  # blank pixels around an image: training shows an image's edge against blank, not against nothing


class Conv(nn.Module):
    def __init__(self, inputs: int, outputs: int, side: int = 3, stride: int = 1, start: float = 1.0) -> None:
        super().__init__()
        self.side, self.stride = side, stride
        fan_in = side * side * inputs
        self.kernel = nn.Parameter(torch.randn(outputs, fan_in) * start * (2 / fan_in) ** 0.5)
        self.gain = nn.Parameter(torch.ones(len(IMAGE_KINDS), outputs))
        self.bias = nn.Parameter(torch.zeros(len(IMAGE_KINDS), outputs))

    def forward(self, features: Tensor, row: int) -> Tensor:
        kernel = (self.kernel * self.gain[row, :, None]).unflatten(1, (self.side, self.side, -1)).permute(0, 3, 1, 2)
        return functional.conv2d(features, kernel, self.bias[row], self.stride, (self.side - 1) // 2)


class UNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        fine, middle, coarse = width, width * 3 // 2, width * 2
        self.stem, self.fine = Conv(1, fine, 6, stride=2), Conv(fine, fine)
        self.to_middle, self.middle = Conv(fine, middle, stride=2), Conv(middle, middle)
        self.to_coarse, self.coarse = Conv(middle, coarse, stride=2), Conv(coarse, coarse)
        self.context = Conv(coarse, coarse, start=0.3)
        self.from_coarse, self.middle_out = Conv(coarse, middle, 1, start=0.5), Conv(middle, middle)
        self.from_middle, self.fine_out = Conv(middle, fine, 1, start=0.5), Conv(fine, fine)
        self.head = Conv(fine, 4, start=0.1)

    @classmethod
    def load(cls, weights: Arrays) -> Self:
        with torch.device("meta"):
            network = cls(len(weights["stem.kernel"]))
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, assign=True)
        return network.to(device())

    def arrays(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def forward(self, planes: Tensor, kind: ImageKind) -> Tensor:
        """Log-odds of vessel, (batch, 1, height, width), for contrast planes of that shape."""
        row = IMAGE_KINDS.index(kind)
        with fast_precision():
            fine = self.stem(planes, row).contiguous(memory_format=torch.channels_last).relu_()
            fine = self.fine(fine, row).relu_()
            middle = self.middle(self.to_middle(fine, row).relu_(), row).relu_()
            coarse = self.coarse(self.to_coarse(middle, row).relu_(), row).relu_()
            coarse = (coarse + self.context(coarse, row)).relu_()
            middle = self.middle_out(middle + _doubled(self.from_coarse(coarse, row)), row).relu_()
            fine = self.fine_out(fine + _doubled(self.from_middle(middle, row)), row).relu_()
            return functional.pixel_shuffle(self.head(fine, row).float(), 2) - 2  # vessels are about a tenth of all

    @torch.inference_mode()
    def segment(self, plane: Array, kind: ImageKind) -> Array:
        """The probability of vessel for one plane (height, width): the mean over it and its half turn.

        Where a photo's vessels turn out wide, as in a narrow field, the half turn is seen from further away.
        """
        planes = torch.tensor(plane, device=device())[None, None]
        upright = self._chances(planes, kind)
        zoom = min(max(CALIBRE / _calibre(upright), FURTHEST), 1) if kind == "photo" else 1
        turned = self._chances(_resized(planes, [round(zoom * side) for side in plane.shape]).flip(2, 3), kind)
        return np.asarray(((upright + _resized(turned.flip(2, 3), list(plane.shape)).clamp(0, 1)) / 2)[0, 0].cpu())

    def _chances(self, planes: Tensor, kind: ImageKind) -> Tensor:
        height, width = planes.shape[2:]
        padded = functional.pad(planes, (MARGIN, MARGIN + -width % STRIDE, MARGIN, MARGIN + -height % STRIDE))
        return self.forward(padded, kind)[..., MARGIN : MARGIN + height, MARGIN : MARGIN + width].sigmoid()


def _calibre(chances: Tensor) -> float:
    """The vessels' mean width in pixels: their area over half of their outline."""
    down, across = torch.gradient(chances[0, 0])
    return float((2 * chances.sum() + 1) / (down.hypot(across).sum() + 1))


def _resized(planes: Tensor, shape: list[int]) -> Tensor:
    return functional.interpolate(planes, shape, mode="bicubic", antialias=True)


def _doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2)


def initial_weights(width: int, seed: int) -> dict[str, Array]:
    with seeded(seed):
        return UNet(width).arrays()


def is_per_kind(name: str) -> bool:
    """Whether this tensor has a row per kind of image. A row is averaged only among the sites that train that kind."""
    return not name.endswith(".kernel")


def trained_kinds(weights: Arrays) -> list[ImageKind]:
    """The kinds of image that these weights were trained on: the others' biases are still zero."""
    return [kind for kind, bias in zip(IMAGE_KINDS, weights["head.bias"], strict=True) if bias.any()]
