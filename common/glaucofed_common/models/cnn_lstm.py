"""The CNN-LSTM: a backbone reads each photo, and a head reads an eye's photos in order."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array, Arrays, SumSpec
from glaucofed_common.models.cnn_lstm_backbone import Backbone, Start
from glaucofed_common.models.cnn_lstm_heads import REGIONS, PaperHead, RegionHead
from glaucofed_common.models.cnn_lstm_integers import use_integers
from glaucofed_common.models.hardware import device, has_bfloat16, has_int8
from glaucofed_common.settings.cnn_lstm import DINOV2, CnnLstmTask

RINGS = ((0.0, 0.35), (0.5, 0.2), (1.1, 0.3))  # radius and width, in half sides: cup, rim and surround
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class CnnLstm(nn.Module):
    def __init__(self, task: CnnLstmTask, start: Start = "random") -> None:
        super().__init__()
        self.task = task
        self.backbone = Backbone(task, start).requires_grad_(task.tune)
        shapes = self.backbone.shapes
        self.channels = sum(shape[0] for shape in shapes)
        self.head = PaperHead(math.prod(shapes[-1])) if task.recipe == "paper" else RegionHead(self.channels)
        self.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def running(cls, task: CnnLstmTask, weights: Arrays) -> Self:
        """A network with these weights, in which a frozen backbone is as fast as the device allows."""
        network = cls(task, "blank")
        if missing := sorted(network.state_dict().keys() - weights.keys()):
            raise InputError(
                f"task '{task.name}': the model has no tensor {missing[0]}; "
                "install the releases of glaucofed and timm that its server has"
            )
        if has_bfloat16() and not task.tune:
            network.backbone.bfloat16()
        network.load(weights)
        if task.backbone == DINOV2 and not task.tune and not has_bfloat16() and has_int8():
            use_integers(network.backbone)  # how much that rounding costs was measured for this backbone alone
        return network

    def load(self, weights: Arrays) -> None:
        """Tensors are matched by name. One that `weights` lacks stays as it is."""
        for name, tensor in self.state_dict().items():
            if name in weights:
                tensor.copy_(torch.tensor(weights[name]).reshape(tensor.shape))

    def weights(self) -> dict[str, Array]:
        """All of them. A frozen backbone's matrices are float16, which halves what is sent and kept."""
        weights = self.state_dict()
        for name, tensor in () if self.task.tune else self.backbone.named_parameters("backbone"):
            weights[name] = tensor.half() if tensor.ndim > 1 else tensor
        return {name: _array(tensor) for name, tensor in weights.items()}

    def trained(self) -> dict[str, Array]:
        """The weights that training changes."""
        return {name: _array(tensor) for name, tensor in self.named_parameters() if tensor.requires_grad}

    def maps(self, images: Tensor) -> list[Tensor]:
        """The backbone's maps of (photos, 3, size, size) images with levels from 0 to 1, as they are pooled."""
        if self.task.recipe == "paper":
            mean, spread = (images.new_tensor(values)[:, None, None] for values in IMAGENET)
            return list(self.backbone((images - mean) / spread))
        # Each photo's own, so that neither exposure nor a camera's colour balance reaches the network.
        mean, spread = images.mean(dim=(2, 3), keepdim=True), images.std(dim=(2, 3), keepdim=True) + 0.01
        return [_normalised(grid.float()) for grid in self.backbone((images - mean) / spread)]

    def pool(self, maps: list[Tensor], vessels: Tensor | None = None) -> Tensor:
        """(photos, REGIONS, channels): the maps' means in each ring, and under `vessels` (photos, 1, size, size)."""
        if self.task.recipe == "paper":
            return maps[-1].flatten(1).float()
        rows = torch.cat([_pool(grid, vessels) for grid in maps], dim=2)
        return nn.functional.pad(rows, (0, 0, 0, REGIONS - rows.shape[1]), value=math.nan)


def _normalised(grid: Tensor) -> Tensor:
    """Each place's channels at zero mean and unit spread."""
    return nn.functional.layer_norm(grid.movedim(1, -1), grid.shape[1:2]).movedim(-1, 1)


def _pool(grid: Tensor, vessels: Tensor | None) -> Tensor:
    photos, _, height, width = grid.shape
    y, x = ((torch.arange(side, device=grid.device) + 0.5) * 2 / side - 1 for side in (height, width))
    rings = torch.stack([torch.exp(-(((y[:, None].hypot(x) - radius) / reach) ** 2)) for radius, reach in RINGS])
    regions = rings.expand(photos, -1, -1, -1)
    if vessels is not None:
        regions = torch.cat([regions, nn.functional.adaptive_avg_pool2d(vessels, (height, width)) ** 2 + 1e-6], dim=1)
    regions = regions.flatten(2)
    return regions / regions.sum(dim=2, keepdim=True) @ grid.flatten(2).mT


def _array(tensor: Tensor) -> Array:
    return np.array(tensor.detach().cpu().numpy(), order="C")


def moments_spec(channels: int) -> SumSpec:
    return SumSpec((3, REGIONS, channels), -1e10, 1e10)


def moments(features: Array) -> Array:
    """(3, REGIONS, channels): the count, sum and sum of squares of (photos, REGIONS, channels) features."""
    values = np.nan_to_num(features).astype(float)
    return np.stack([np.isfinite(features).sum(axis=0), values.sum(axis=0), (values**2).sum(axis=0)])


def scaling(totals: Array) -> dict[str, Array]:
    """The head's standardisation, from summed `moments`."""
    count = np.maximum(totals[0], 1)
    mean = totals[1] / count
    spread = np.sqrt(np.maximum(totals[2] / count - mean**2, 0))
    scale = (totals[0] > 1.5) / (spread + 0.1 * spread.mean(axis=1, keepdims=True) + 1e-4)
    return {"head.mean": mean.astype(np.float32), "head.scale": scale.astype(np.float32)}


def probes(count: int, size: int) -> Tensor:
    """Rough drawings of discs, (count, 3, size, size): something to show a network where no patient's photo may go."""
    generator = torch.Generator().manual_seed(0)
    line = torch.linspace(-1, 1, size)
    radius, bearing = line[:, None].hypot(line), line[:, None].atan2(line)
    disc, cup, turn, bend, tilt = torch.rand(5, count, 1, 1, 1, generator=generator)
    light = torch.sigmoid((0.55 + 0.2 * disc - radius) * 20) + 0.7 * torch.sigmoid((0.15 + 0.4 * cup - radius) * 12)
    across = radius * torch.sin(4 * bearing + 6 * turn + 2 * bend * torch.sin(4 * radius))
    shade = (1 + 0.5 * light + (tilt - 0.5) * line * 0.4) * (1 - 0.3 * torch.exp(-((across / 0.13) ** 2)))
    grain = 0.01 * torch.randn(count, 3, size, size, generator=generator)
    return torch.addcmul(grain, torch.tensor([0.5, 0.27, 0.13])[:, None, None], shade).to(device())
