"""Any timm network as a source of feature maps.

The rule for BatchNorm: its running statistics stay as they were pretrained. They are handed out once, and never
updated, averaged or sent back. Its scale and shift are ordinary weights.
"""

import math
from typing import Any, Literal, Self

import timm
import torch
from timm.models import EfficientNet
from torch import Tensor, nn

from glaucofed_common.errors import InputError, suggest
from glaucofed_common.models.cnn_lstm_layers import FoldedConv, fold
from glaucofed_common.settings.cnn_lstm import USUAL_LAYERS, CnnLstmTask

# A backbone's first weights. Only the server asks for "pretrained", which needs the hub. "blank" ones must be replaced.
Start = Literal["pretrained", "random", "blank"]


class Backbone(nn.Module):
    def __init__(self, task: CnnLstmTask, start: Start = "random") -> None:
        super().__init__()
        self.layers = list(task.layers)
        net: Any = _create(task, start)
        self.net = net
        try:
            if self.layers:
                net.prune_intermediate_layers(self.layers, prune_norm=True)
            if isinstance(self.net, EfficientNet):
                fold(self.net)
            with torch.no_grad():
                self.shapes = [tuple(grid.shape[1:]) for grid in self.eval()(torch.zeros(1, 3, task.size, task.size))]
        except (AssertionError, AttributeError, IndexError, RuntimeError) as error:
            raise InputError(
                f"task '{task.name}': {task.backbone} does not run with size = {task.size} and "
                f"layers = {self.layers} ({error}); change either, or set `layers = []`"
            ) from None

    def train(self, mode: bool = True) -> Self:
        """Always as in evaluation: no BatchNorm update, and no randomness that the run's seed does not set."""
        return super().train(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        """(photos, 3, size, size) to maps of (photos, channels, height, width), from early to late."""
        images = images.to(next(self.parameters()).dtype, memory_format=torch.channels_last)
        if self.layers:
            return list(self.net.forward_intermediates(images, self.layers, stop_early=True, intermediates_only=True))
        grid = self.net.forward_features(images)
        if grid.ndim == 3:  # a transformer's tokens
            tokens = grid[:, getattr(self.net, "num_prefix_tokens", 0) :]
            return [tokens.mT.unflatten(2, (math.isqrt(tokens.shape[1]), -1))]
        return [grid.permute(0, 3, 1, 2) if getattr(self.net, "output_fmt", "") == "NHWC" else grid]

    def early_layer(self) -> nn.Module:
        """The first depthwise convolution, as in the paper; where there is none, the first convolution."""
        folded = {layer.conv: layer for layer in self.modules() if isinstance(layer, FoldedConv)}
        convs = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d)]
        first = next((conv for conv in convs if conv.groups > 1), convs[0])
        return folded.get(first, first)


def _create(task: CnnLstmTask, start: Start) -> nn.Module:
    known = [*timm.list_pretrained(), *timm.list_models()]
    if task.backbone not in known:
        raise InputError(f"task '{task.name}': backbone: '{task.backbone}' is unknown; {suggest(task.backbone, known)}")
    fixed = timm.get_pretrained_cfg_value(task.backbone, "fixed_input_size")
    options: dict[str, Any] = {"img_size": task.size} if fixed else {}
    if start == "blank" and task.backbone in USUAL_LAYERS:  # these hold nothing but their weights, so none is drawn
        with torch.device("meta"):
            return timm.create_model(task.backbone, num_classes=0, **options).to_empty(device="cpu")
    return timm.create_model(task.backbone, pretrained=start == "pretrained", num_classes=0, **options)
