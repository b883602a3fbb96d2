"""An MLP for every set of biomarkers, network size and fold.

A set's first layers, of all sizes, are one matrix product per fold. Each later layer is one product over all sets and
folds. Rows are the last axis, since these layers are far narrower than a batch is long.

Shapes: E sets, K folds, B rows, P biomarkers, U the units of all sizes' first layers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from glaucofed_common.messages import Array
from glaucofed_common.models.network import Weights

BIAS = 0.1  # at the start, so that a narrow layer's units are alive


@dataclass(frozen=True)
class SetMlps:
    """Weights `first.SET` are (K, U, its biomarkers + 1), bias last. The others are (K, E, outputs, inputs)."""

    reads: tuple[tuple[bool, ...], ...]  # (E, P)
    sizes: Mapping[str, Sequence[int]]  # the hidden layers, by the size's name

    @property
    def variants(self) -> Sequence[str]:
        return list(self.sizes)

    @property
    def widths(self) -> list[int]:
        return [hidden[0] for hidden in self.sizes.values()]

    @cached_property
    def _columns(self) -> list[Array]:
        """Each set's biomarkers, and then column P, which holds ones."""
        return [np.flatnonzero([*reads, True]) for reads in self.reads]

    def initial(self, rng: np.random.Generator, folds: int) -> dict[str, Array]:
        """All sets start from the same draws, so that they differ by less luck."""
        drawn, weights = rng.normal(size=(folds, sum(self.widths), len(self.reads[0]) + 1)), {}
        for number, columns in enumerate(self._columns):
            weights[f"first.{number}"] = first = drawn[..., columns] / np.sqrt(len(columns) - 1)
            first[..., -1] = BIAS
        for size, hidden in self.sizes.items():
            for layer, (before, after) in enumerate(pairwise((*hidden, 1)), start=1):
                weight = rng.normal(0, before**-0.5, (folds, 1, after, before)).repeat(len(self.reads), axis=1)
                weights[f"{size}.{layer}.weight"] = weight
                weights[f"{size}.{layer}.bias"] = np.full((*weight.shape[:3], 1), BIAS * (layer < len(hidden)))
        return {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}

    def shares(self, held: Array) -> dict[str, Array]:
        sets = held.max(axis=1)
        shares = {f"first.{n}": np.append(held[n], sets[n])[columns] for n, columns in enumerate(self._columns)}
        for size, hidden in self.sizes.items():
            for layer in range(1, len(hidden) + 1):
                shares[f"{size}.{layer}.weight"] = shares[f"{size}.{layer}.bias"] = sets[:, None, None]
        return shares

    def decay(self, name: str, weight: Array) -> Array:
        """The prior acts on the biomarkers' weights alone. On every layer, it would silence a weak set."""
        share = np.zeros_like(weight)
        share[..., :-1] = name.startswith("first.")
        return share

    def forward(self, weights: Weights, values: Tensor, generator: torch.Generator | None) -> tuple[Tensor, None]:
        folds, rows, _ = values.shape
        table = torch.cat([values.mT.nan_to_num(), values.new_ones(folds, 1, rows)], 1)
        inputs = [table.index_select(1, torch.from_numpy(columns).to(table.device)) for columns in self._columns]
        firsts = _FirstLayers.apply(inputs, self.widths, *(weights[f"first.{n}"] for n in range(len(inputs))))
        logits = []
        for signal, (size, hidden) in zip(firsts, self.sizes.items(), strict=True):
            for layer in range(1, len(hidden) + 1):
                weight, bias = (weights[f"{size}.{layer}.{part}"].transpose(0, 1) for part in ("weight", "bias"))
                signal = torch.baddbmm(bias.flatten(0, 1), weight.flatten(0, 1), signal)
                signal = signal.relu_() if layer < len(hidden) else signal
            logits.append(signal.view(-1, folds, rows))
        return torch.stack(logits, 1), None


class _FirstLayers(torch.autograd.Function):
    """Per size, the first layer's output (E K, width, B). Autograd would copy these, the largest tensors, twice."""

    @staticmethod
    def forward(context: Any, inputs: list[Tensor], widths: list[int], *weights: Tensor) -> tuple[Tensor, ...]:
        outputs = inputs[0].new_empty(len(inputs), *weights[0].shape[:2], inputs[0].shape[2])
        for output, weight, values in zip(outputs, weights, inputs, strict=True):
            torch.bmm(weight, values, out=output).relu_()
        context.inputs, context.outputs, context.widths = inputs, outputs, widths
        return outputs.flatten(0, 1).split_with_sizes(widths, 1)

    @staticmethod
    def backward(context: Any, *by_outputs: Tensor) -> tuple[Tensor | None, ...]:
        slopes = context.outputs  # each is overwritten with its gradient, where it was above 0
        for slope, given in zip(slopes.flatten(0, 1).split(context.widths, 1), by_outputs, strict=True):
            torch.ops.aten.threshold_backward(given, slope, 0, grad_input=slope)
        return None, None, *(slope @ values.mT for slope, values in zip(slopes, context.inputs, strict=True))
