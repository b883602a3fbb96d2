"""An MLP for every set of biomarkers, network size and fold.

Within a fold all sets read the same rows, so their first layers are one matrix product, in which a set's weights on
the biomarkers that it lacks are zero. Rows are the last axis: these layers are far narrower than a batch is long.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from glaucofed_common.messages import Array
from glaucofed_common.models.network import Weights


@dataclass(frozen=True)
class SetMlps:
    reads: tuple[tuple[bool, ...], ...]  # (sets, P)
    sizes: Mapping[str, Sequence[int]]  # the hidden layers, by the size's name

    @property
    def variants(self) -> Sequence[str]:
        return list(self.sizes)

    @cached_property
    def _mask(self) -> Tensor:
        return torch.tensor(self.reads, dtype=torch.float32)[:, None]

    def initial(self, rng: np.random.Generator, folds: int) -> dict[str, Array]:
        """Weights (K, sets, outputs, inputs). All sets start from the same draws, so that they differ by less luck."""
        mask, weights = self._mask.numpy(), {}
        for size, hidden in self.sizes.items():
            for layer, (before, after) in enumerate(pairwise((mask.shape[2], *hidden, 1))):
                used = np.ones((len(mask), 1, before)) if layer else mask
                spread = used / np.sqrt(used.sum(axis=2, keepdims=True))
                weights[f"{size}.{layer}.weight"] = rng.normal(size=(folds, 1, after, before)) * spread
                weights[f"{size}.{layer}.bias"] = np.full((folds, len(mask), after, 1), 0.1 * (layer < len(hidden)))
        return {name: array.astype(np.float32) for name, array in weights.items()}

    def shares(self, held: Array) -> dict[str, Array]:
        sets, shares = held[:, None].max(axis=2, keepdims=True), {}
        for size, hidden in self.sizes.items():
            for layer in range(len(hidden) + 1):
                shares[f"{size}.{layer}.weight"] = sets if layer else held[:, None]
                shares[f"{size}.{layer}.bias"] = sets
        return shares

    def forward(self, weights: Weights, values: Tensor, generator: torch.Generator | None) -> tuple[Tensor, None]:
        folds, rows, _ = values.shape
        inputs = torch.cat([values.nan_to_num().mT, values.new_ones(folds, 1, rows)], 1)  # the ones take the bias
        logits = []
        for size, hidden in self.sizes.items():
            first = torch.cat(
                [weights[f"{size}.0.weight"] * self._mask.to(values.device), weights[f"{size}.0.bias"]], 3
            )
            signal = torch.bmm(first.flatten(1, 2), inputs).relu_().view(-1, hidden[0], rows)
            for layer in range(1, len(hidden) + 1):
                weight, bias = (weights[f"{size}.{layer}.{part}"].flatten(0, 1) for part in ("weight", "bias"))
                signal = torch.baddbmm(bias, weight, signal)
                signal = signal.relu_() if layer < len(hidden) else signal
            logits.append(signal.view(folds, -1, rows).transpose(0, 1))
        return torch.stack(logits, 1), None
