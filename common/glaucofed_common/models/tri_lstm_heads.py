"""The TRI-LSTM's two heads, which predict low, middle or high for every biomarker not yet read.

A softmax over three classes depends only on the log-odds of the two ends against the middle, so only they are used.

Shapes: T pairs of steps, F members, H hidden units, P biomarkers, B rows. A matrix's last column is its bias.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from glaucofed_common.models.network import Weights
from glaucofed_common.models.tri_lstm_reading import Reading

CUT = 0.43  # z-scores of a normal's tertiles
HEAD_WEIGHTS = (0.5, 5.0)
PULL = 3.0  # scales the heads' linear path, so that it is learnt within a short run
LARGEST_LOGIT = 80.0  # its odds still fit a float32


def heads_loss(weights: Weights, reading: Reading, outputs: Tensor, measured: Tensor, kept: Tensor) -> Tensor:
    """(F, B): each head's mean cross-entropy over the measured biomarkers that it has not read, weighted and added."""
    seen = reading.chosen.cumsum(0).unflatten(0, (-1, 2))
    losses = cross_entropy(weights, outputs.unflatten(0, (-1, 2)), seen, reading.values, kept)
    counts = torch.arange(len(seen), device=seen.device)[:, None, None] <= reading.last
    scored = (1 - seen).mul_(measured.to(seen.dtype)).mul_(counts[:, None, :, None].to(seen.dtype))
    scale = seen.new_tensor(HEAD_WEIGHTS)[:, None, None] / scored.sum(0).sum(2).clamp(min=1)
    return torch.sum(losses * scored.mul_(scale[:, :, None]), (0, 1)).sum(1)


def cross_entropy(weights: Weights, outputs: Tensor, seen: Tensor, values: Tensor, kept: Tensor | float = 1) -> Tensor:
    """The heads' loss on each biomarker's tertile, (T, heads, F, P, B), from `outputs` (T, heads, F, H, B).

    Given one head, it is the second. `seen`, shaped like the result, is 1 for the `values` that were read by then.
    `kept` (heads, F, H, B) is the dropout's factor.
    """
    first, second = (weights[name].transpose(0, 1)[-outputs.shape[1] :] for name in ("heads.hidden", "heads.output"))
    second = (second[:, :, ::2] - second[:, :, 1:2]).flatten(2, 3)
    beside = [torch.ones_like(seen[..., :1, :])]  # what the second layer reads beside the first one's units
    if "heads.linear" in weights:
        pull = PULL * weights["heads.linear"]
        second = torch.cat([second, torch.cat([-pull, pull], 1).expand(len(second), -1, -1, -1)], 3)
        beside.append(seen * values)
    ends = torch.stack([values < -CUT, values > CUT], 1).to(values.dtype)
    losses: Tensor = _Heads.apply(outputs, first, second, beside, kept, ends)
    return losses


class _Heads(torch.autograd.Function):
    """An ELU layer, then the logits and their loss. The backward pass is written out, which spares many copies."""

    @staticmethod
    def forward(
        context: Any, outputs: Tensor, first: Tensor, second: Tensor, beside: list[Tensor], kept: Any, ends: Tensor
    ) -> Tensor:
        signal = (first[..., :-1] @ outputs).add_(first[..., -1:])
        slope = _exp(signal.clamp(max=0))  # the ELU's
        read = torch.cat([signal.relu_().add_(slope).sub_(1).mul_(kept), *beside], 3)
        logits = (second @ read).unflatten(3, (2, -1)).clamp_(max=LARGEST_LOGIT)
        odds = _exp(logits)
        total = torch.add(*odds.unbind(3)).add_(1)
        context.save_for_backward(outputs, first, second, slope.mul_(kept), read, odds.div_(total.unsqueeze(3)), ends)
        (low, high), (is_low, is_high) = logits.unbind(3), ends.unbind(1)
        return total.log_().addcmul_(low, is_low, value=-1).addcmul_(high, is_high, value=-1)

    @staticmethod
    @once_differentiable
    def backward(context: Any, by_loss: Tensor) -> tuple[Tensor | None, ...]:
        outputs, first, second, slope, read, chances, ends = context.saved_tensors
        by_logits = (chances - ends).mul_(by_loss.unsqueeze(3)).flatten(3, 4)
        by_signal = (second[..., : slope.shape[3]].mT @ by_logits).mul_(slope)
        by_first = torch.cat([by_signal @ outputs.mT, by_signal.sum(4, keepdim=True)], 4).sum(0)
        return first[..., :-1].mT @ by_signal, by_first, (by_logits @ read.mT).sum(0), None, None, None


def _exp(signal: Tensor) -> Tensor:
    """By way of exp2: on some processors PyTorch's own takes four times as long."""
    return (signal * math.log2(math.e)).exp2_()
