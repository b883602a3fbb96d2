"""An MLP for every set of biomarkers, network size and fold.

A set's first layers, of all sizes, are one matrix product per fold. Each later layer is one product over all sets and
folds. Rows are the last axis, since these layers are far narrower than a batch is long. The backward pass is
written out: autograd would spend as long on copies and bookkeeping as on the arithmetic.

Shapes: E sets, K folds, B rows, P biomarkers, U the units of all sizes' first layers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from glaucofed_common.messages import Array
from glaucofed_common.models.contest import Backward
from glaucofed_common.models.network import Weights

BIAS = 0.1  # at the start, so that a narrow layer's units are alive


@dataclass(frozen=True)
class SetMlps:
    """Weights `first.SET` are (K, U, its biomarkers + 1), bias last. The others are (E, K, outputs, inputs)."""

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
                weight = rng.normal(0, before**-0.5, (1, folds, after, before)).repeat(len(self.reads), axis=0)
                weights[f"{size}.{layer}.weight"] = weight
                weights[f"{size}.{layer}.bias"] = np.full((*weight.shape[:3], 1), BIAS * (layer < len(hidden)))
        return {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}

    def shares(self, held: Array) -> dict[str, Array]:
        sets = held.max(axis=1)
        shares = {f"first.{n}": np.append(held[n], sets[n])[columns] for n, columns in enumerate(self._columns)}
        for size, hidden in self.sizes.items():
            for layer in range(1, len(hidden) + 1):
                shares[f"{size}.{layer}.weight"] = shares[f"{size}.{layer}.bias"] = sets[:, None, None, None]
        return shares

    def decay(self, name: str, weight: Array) -> Array:
        """The prior acts on the biomarkers' weights alone. On every layer, it would silence a weak set."""
        share = np.zeros_like(weight)
        share[..., :-1] = name.startswith("first.")
        return share

    def forward(self, weights: Weights, values: Tensor, generator: torch.Generator | None) -> tuple[Tensor, Backward]:
        folds, rows, _ = values.shape
        table = torch.cat([values.mT, values.new_ones(folds, 1, rows)], 1).nan_to_num_()
        inputs = [table.index_select(1, torch.from_numpy(columns).to(table.device)) for columns in self._columns]
        firsts = values.new_empty(len(inputs), folds, sum(self.widths), rows)
        for number, (own, first) in enumerate(zip(inputs, firsts, strict=True)):
            torch.bmm(weights[f"first.{number}"], own, out=first).relu_()

        read, logits = {}, []  # what each later layer reads, (E K, inputs, B)
        for signal, (size, hidden) in zip(firsts.flatten(0, 1).split(self.widths, 1), self.sizes.items(), strict=True):
            for layer in range(1, len(hidden) + 1):
                read[size, layer] = signal.relu_() if layer > 1 else signal
                bias, weight = (weights[f"{size}.{layer}.{part}"].flatten(0, 1) for part in ("bias", "weight"))
                signal = torch.baddbmm(bias, weight, signal)
            logits.append(signal.view(-1, folds, rows))
        return torch.stack(logits, 1), partial(self._gradients, weights, inputs, firsts, read)

    def _gradients(
        self,
        weights: Weights,
        inputs: Sequence[Tensor],
        firsts: Tensor,
        read: Mapping[tuple[str, int], Tensor],
        slope: Tensor,
        share: Tensor,
    ) -> Weights:
        """Each layer's output, `firsts` too, is overwritten with the loss's slope by its value before the ReLU."""
        gradients = {}
        for by_logits, (size, hidden) in zip(slope.unbind(1), self.sizes.items(), strict=True):
            by_output = by_logits.reshape(-1, 1, slope.shape[3])
            for layer in range(len(hidden), 0, -1):
                signal, weight = read[size, layer], weights[f"{size}.{layer}.weight"].flatten(0, 1)
                gradients[f"{size}.{layer}.weight"] = torch.bmm(by_output, signal.mT)
                gradients[f"{size}.{layer}.bias"] = by_output.sum(2, keepdim=True)
                torch.ops.aten.threshold_backward(torch.bmm(weight.mT, by_output), signal, 0, grad_input=signal)
                by_output = signal
        for number, (own, by_first) in enumerate(zip(inputs, firsts, strict=True)):
            gradients[f"first.{number}"] = torch.bmm(by_first, own.mT)
        return {name: gradients[name].view_as(weight) for name, weight in weights.items()}
