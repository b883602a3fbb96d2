"""Torch's optimisers in their functional form. The classes import its compiler, which costs each site two seconds."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.radam import radam
from torch.optim.sgd import sgd

SGD: dict[str, Any] = {"momentum": 0.8, "dampening": 0.0, "nesterov": False}
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}


class Optimiser:
    def __init__(self, name: str, weights: Tensor, rate: float) -> None:
        self.name, self.weights, self.rate = name, weights, rate
        self._first, self._second, self._steps = (
            torch.zeros_like(weights),
            torch.zeros_like(weights),
            weights.new_zeros(()),
        )

    @torch.no_grad()
    def step(self, gradient: Tensor) -> None:
        weights, gradients, first, second = [self.weights], [gradient], [self._first], [self._second]
        common: dict[str, Any] = {"lr": self.rate, "weight_decay": 0.0, "maximize": False, "foreach": False}
        if self.name == "sgd":
            sgd(weights, gradients, [*first], **SGD, **common)
        elif self.name == "adam":
            adam(weights, gradients, first, second, [], [self._steps], amsgrad=False, fused=True, **ADAM, **common)
        else:
            radam(weights, gradients, first, second, [self._steps], **ADAM, **common)
