"""The multilayer perceptron: ReLU layers and one output. `scoring.mlp_logits` is the same network in numpy."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from glaucofed_common.models.network import Batch, Output, Parameter, Weights

PACE = 5.0  # at the pace of the linear path, the layers would learn no interaction in ten rounds


@dataclass(frozen=True)
class Mlp:
    inputs: int
    hidden: tuple[int, ...]
    starts_silent: bool = False  # the output starts at 0, so that the layers learn only what a linear path leaves

    def parameters(self, rng: np.random.Generator) -> dict[str, Parameter]:
        parameters = {}
        for layer, (before, after) in enumerate(pairwise((self.inputs, *self.hidden, 1))):
            spread = 0.0 if self.starts_silent and layer == len(self.hidden) else (2 / before) ** 0.5
            weight = rng.normal(0, spread, (before, after))
            parameters[f"layer{layer}.weight"] = Parameter(weight, axes=(0,) if layer == 0 else (), pace=PACE)
            parameters[f"layer{layer}.bias"] = Parameter(np.full(after, 0.1 * bool(spread)), decay=0, pace=PACE)
        return parameters

    def forward(self, weights: Weights, batch: Batch, generator: torch.Generator | None) -> Output:
        signal = batch.values.flatten(1, 2)
        for layer in range(len(self.hidden) + 1):
            weight, bias = weights[f"layer{layer}.weight"], weights[f"layer{layer}.bias"]
            signal = torch.baddbmm(bias[:, None], signal.relu() if layer else signal, weight)
        return Output(signal.view(batch.valid.shape))
