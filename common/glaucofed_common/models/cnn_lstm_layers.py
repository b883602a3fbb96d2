"""Faster forms of MobileNetV2's layers. They compute the same values and the same gradients."""

import itertools
from typing import Any

import torch
from timm.layers.norm_act import BatchNormAct2d
from timm.models import EfficientNet
from torch import Tensor, nn


class FoldedConv(nn.Module):
    """A convolution and its BatchNorm in one pass. Fixed statistics allow this in training too."""

    def __init__(self, conv: nn.Conv2d, norm: BatchNormAct2d) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm
        self.halving = conv.groups > 1 and (conv.kernel_size, conv.stride, conv.padding) == ((3, 3), (2, 2), (1, 1))

    def forward(self, images: Tensor) -> Any:
        conv, norm = self.conv, self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        weight, bias = conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
        if self.halving and images.is_cpu:
            return _HalvingConv.apply(images, weight.to(images.dtype), bias.to(images.dtype), conv.groups)
        return nn.functional.conv2d(images, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)


class _HalvingConv(torch.autograd.Function):
    """3 x 3 with stride 2. A processor's bfloat16 gradient is slow at that stride, so it is taken at stride 1."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
        context.save_for_backward(images, weight)
        context.groups = groups
        return nn.functional.conv2d(images, weight, bias, 2, 1, 1, groups)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        images, weight = context.saved_tensors
        shape = len(images), len(weight), *images.shape[2:]
        spread = torch.empty(shape, dtype=images.dtype, memory_format=torch.channels_last).zero_()
        spread[..., ::2, ::2] = gradient
        ones, groups = [1, 1], context.groups
        parts = torch.ops.aten.convolution_backward(
            spread, images, weight, [len(weight)], ones, ones, ones, False, [0, 0], groups, [True] * 3
        )
        return *parts, None


class LeanReLU6(nn.Module):
    """torch's own keeps a copy of its input for the gradient, although the output tells as much."""

    def forward(self, values: Tensor) -> Any:
        return _ClampInPlace.apply(values)


class _ClampInPlace(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        context.mark_dirty(values)
        context.save_for_backward(values.clamp_(0, 6))
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.hardtanh_backward(gradient, *context.saved_tensors, 0, 6)


def fold(net: EfficientNet) -> None:
    """In this family, which MobileNetV2 is of, a BatchNorm is declared right after the convolution that feeds it."""
    for block in list(net.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(block.named_children())):
            if type(conv) is nn.Conv2d and conv.bias is None and isinstance(norm, BatchNormAct2d):
                setattr(block, conv_name, FoldedConv(conv, norm))
                setattr(block, norm_name, LeanReLU6() if isinstance(norm.act, nn.ReLU6) else norm.act)
