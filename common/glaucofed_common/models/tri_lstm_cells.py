"""LSTM cells that take turns, for many models at once, with the backward pass written out.

With K cells, one or two, step s belongs to cell s mod K, which reads the last K outputs and its own memory. One cell
is a plain LSTM; two are the TRI-LSTM's readers. The results equal a loop of `nn.LSTMCell`, and come sooner because:

- samples are the last axis, so every gate is one contiguous block;
- tanh(x) = 2 sigmoid(2x) - 1, so one sigmoid serves all four gates;
- whatever does not depend on the previous step is computed for all steps at once, and autograd records one node.

Shapes: S steps, F models, H hidden units, B samples. Gates are in PyTorch's order: input, forget, candidate, output.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def take_turns(inputs: Tensor, weight: Tensor, start: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Run the cells over `inputs` (S, F, I, B), and give the outputs and the memories, each (S, F, H, B).

    `weight` (F, K, 4H, K H + I + 1) holds each cell's columns for the last K outputs (oldest first), for the input,
    and for the bias. S is a multiple of K. `start` (2, K, F, H, B) is the cells' output and memory before the first
    step; zero if absent.
    """
    _, models, _, samples = inputs.shape
    cells, hidden = weight.shape[1], weight.shape[2] // 4
    if start is None:
        start = inputs.new_zeros(2, cells, models, hidden, samples)
    outputs, memories = _Turns.apply(inputs, weight, start)
    return outputs, memories


class _Turns(torch.autograd.Function):
    """Each step writes its output straight into what the next one reads. Memories are doubled on the way."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        steps, models, _, samples = inputs.shape
        cells, hidden = weight.shape[1], weight.shape[2] // 4
        doubled = weight.clone()
        doubled[:, :, 2 * hidden : 3 * hidden] *= 2
        read = inputs.new_empty(steps + 1, models, weight.shape[3], samples)  # all that each step reads
        read[:-1, :, cells * hidden : -1], read[:, :, -1] = inputs, 1
        older, newest = _recent(read, cells, hidden)
        older[0], newest[0] = start[0, 0], start[0, -1]
        gates = inputs.new_empty(steps, models, 4 * hidden, samples)
        memories = inputs.new_empty(cells + steps, models, hidden, samples)
        memories[:cells] = 2 * start[1]
        squashed = inputs.new_empty(steps, models, hidden, samples)
        minus_one = inputs.new_full((), -1)

        weights, output, memory = doubled.unbind(1), newest.unbind(), memories.unbind()
        each_step = zip(read[:-1], gates, squashed, *gates.split(hidden, 2), strict=True)
        for step, (seen, every_gate, tanh, write, keep, candidate, show) in enumerate(each_step):
            torch.bmm(weights[step % cells], seen, out=every_gate).sigmoid_()
            torch.add(minus_one, candidate, alpha=2, out=candidate)
            torch.mul(keep, memory[step], out=memory[step + cells]).addcmul_(write, candidate, value=2)
            torch.add(minus_one, torch.sigmoid(memory[step + cells], out=tanh), alpha=2, out=tanh)
            torch.mul(show, tanh, out=output[step + 1])
            if cells == 2:
                older[step + 1] = output[step]

        context.save_for_backward(weight, read, gates, memories.mul_(0.5), squashed)
        context.set_materialize_grads(False)
        return newest[1:], memories[cells:]

    @staticmethod
    @once_differentiable
    def backward(context: Any, by_output: Tensor | None, by_memory: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        weight, read, gates, memories, squashed = context.saved_tensors
        cells, hidden = weight.shape[1], weight.shape[2] // 4
        slopes, through_tanh = _slopes(gates, memories[:-cells], squashed)
        by_read, by_memories = torch.zeros_like(read), torch.zeros_like(memories)
        older, newest = _recent(by_read, cells, hidden)
        if by_output is not None:
            newest[1:] = by_output
        if by_memory is not None:
            by_memories[cells:] = by_memory

        weights, output, memory = weight.mT.unbind(1), newest.unbind(), by_memories.unbind()
        four = slopes.unflatten(2, (4, hidden)).transpose(1, 2)
        keeps = gates[:, :, hidden : 2 * hidden]
        each_step = zip(by_read[:-1], slopes, four[:, :3], four[:, 3], through_tanh, keeps, strict=True)
        for step, (by_seen, by_gates, first_three, show, tanh, keep) in reversed(list(enumerate(each_step))):
            here = memory[step + cells].addcmul_(output[step + 1], tanh)
            memory[step].addcmul_(here, keep)
            first_three.mul_(here)
            show.mul_(output[step + 1])
            by_seen.baddbmm_(weights[step % cells], by_gates)
            if cells == 2:
                output[step].add_(older[step + 1])

        by_weight = (slopes @ read[:-1].mT).unflatten(0, (-1, cells)).sum(0).transpose(0, 1)
        by_start = torch.stack([torch.stack([older[0], newest[0]])[-cells:], by_memories[:cells]])
        return by_read[:-1, :, cells * hidden : -1], by_weight, by_start


def _recent(read: Tensor, cells: int, hidden: int) -> tuple[Tensor, Tensor]:
    """The places of the last output but one, and of the last, in what each step reads. One cell has only the last."""
    return read[:, :, :hidden], read[:, :, (cells - 1) * hidden : cells * hidden]


def _slopes(gates: Tensor, before: Tensor, squashed: Tensor) -> tuple[Tensor, Tensor]:
    """How the memory moves with the first three gates' inputs, and the output with the fourth's and with the memory."""
    write, keep, candidate, show = gates.chunk(4, 2)
    slopes = torch.empty_like(gates)
    by_write, by_keep, by_candidate, by_show = slopes.chunk(4, 2)
    torch.ops.aten.sigmoid_backward(candidate, write, grad_input=by_write)
    torch.ops.aten.sigmoid_backward(before, keep, grad_input=by_keep)
    torch.ops.aten.tanh_backward(write, candidate, grad_input=by_candidate)
    torch.ops.aten.sigmoid_backward(squashed, show, grad_input=by_show)
    return slopes, torch.ops.aten.tanh_backward(show, squashed)
