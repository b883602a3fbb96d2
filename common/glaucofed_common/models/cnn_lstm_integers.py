"""A frozen transformer's matrix products in 8-bit integers, for a processor that multiplies those fastest."""

import torch
from torch import Tensor, nn

LARGEST = 127


class IntegerLinear(nn.Linear):
    """Each token and each output has a scale of its own, so a token's result depends on no other token."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        self.integers, self.steps = _rounded(layer.weight.detach())

    def forward(self, tokens: Tensor) -> Tensor:
        if tokens.requires_grad:  # rounding has no gradient, and Grad-CAM needs one
            return super().forward(tokens)
        integers, steps = _rounded(tokens.flatten(0, -2))
        output = torch._int_mm(integers, self.integers.T).float().mul_(steps)
        return torch.addcmul(self.bias, output, self.steps.T, out=output).view(*tokens.shape[:-1], -1)


def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
    """int8 rows, and the (rows, 1) value of one step in each."""
    largest = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True))
    steps = largest.clamp_(min=1e-20) / LARGEST
    return (rows / steps).round_().to(torch.int8), steps


def use_integers(network: nn.Module) -> None:
    """Its weights must not change afterwards."""
    for block in list(network.modules()):
        for name, layer in block.named_children():
            if type(layer) is nn.Linear:
                setattr(block, name, IntegerLinear(layer))
