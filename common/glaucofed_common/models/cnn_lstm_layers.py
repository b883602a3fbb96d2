"""A faster form of MobileNetV2's layers. It computes the same values and the same gradients.

On a processor these layers wait for memory rather than for arithmetic, so each pass over a map that is saved counts.
"""

import itertools
from typing import Any

import torch
from timm.layers.norm_act import BatchNormAct2d
from timm.models import EfficientNet
from torch import Tensor, nn


class FoldedConv(nn.Module):
    """A convolution, its BatchNorm and a ReLU6 in one pass. Fixed statistics allow this in training too."""

    def __init__(self, conv: nn.Conv2d, norm: BatchNormAct2d) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm

    def forward(self, images: Tensor) -> Any:
        conv, norm = self.conv, self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        weight, bias = conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
        if isinstance(norm.act, nn.ReLU6) and images.is_cpu and torch.backends.mkldnn.is_available():
            kind = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else images.dtype
            return _ClampedConv.apply(images.to(kind), weight.to(kind), bias.to(kind), conv)
        return norm.act(conv._conv_forward(images, weight, bias))


class _ClampedConv(torch.autograd.Function):
    """oneDNN's convolution with ReLU6, for which torch has no gradient."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor, conv: nn.Conv2d) -> Any:
        output = torch.ops.mkldnn._convolution_pointwise(
            images, weight, bias, conv.padding, conv.stride, conv.dilation, conv.groups, "hardtanh", [0.0, 6.0], ""
        )
        context.save_for_backward(images, weight, output)
        context.conv = conv
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        (images, weight, output), conv = context.saved_tensors, context.conv
        gradient = torch.ops.aten.hardtanh_backward(gradient, output, 0, 6)
        wanted = list(context.needs_input_grad[:3])
        halving = conv.groups > 1 and (conv.kernel_size, conv.stride, conv.padding) == ((3, 3), (2, 2), (1, 1))
        spreads = halving and wanted[0] and images.dtype == torch.bfloat16
        wanted[0] &= not spreads
        layout = conv.stride, conv.padding, conv.dilation, False, [0, 0], conv.groups
        below, *own = torch.ops.aten.convolution_backward(gradient, images, weight, [len(weight)], *layout, wanted)
        if spreads:  # oneDNN is twenty times as slow at this gradient as at the same with zeros between, at stride 1
            spread = torch.zeros_like(images)
            spread[..., ::2, ::2] = gradient
            below = nn.functional.conv2d(spread, weight.flip(2, 3), padding=1, groups=conv.groups)
        return below, *own, None


def fold(net: EfficientNet) -> None:
    """In this family, which MobileNetV2 is of, a BatchNorm is declared right after the convolution that feeds it."""
    for block in list(net.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(block.named_children())):
            if type(conv) is nn.Conv2d and conv.bias is None and isinstance(norm, BatchNormAct2d):
                setattr(block, conv_name, FoldedConv(conv, norm))
                setattr(block, norm_name, nn.Identity())
