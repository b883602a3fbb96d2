"""LSTM cells that take turns, for many models at once, with the backward pass written out.

With K cells, one or two, step s belongs to cell s mod K, which reads the last K outputs and its own memory. One cell
is a plain LSTM; two are the TRI-LSTM's readers. The results equal a loop of `nn.LSTMCell`, and come sooner because:

- samples are the last axis, so every gate is one contiguous block;
- sigmoid(x) = (1 + tanh(x / 2)) / 2, so one tanh serves all four gates;
- whatever does not depend on the previous step is computed for all steps at once, and autograd records one node;
- on the CPU the steps run in numpy, on the tensors' own memory: its calls cost a fraction of PyTorch's.

Shapes: S steps, F models, H hidden units, B samples. Weights have their gates in PyTorch's order: input (write), forget
(keep), candidate, output (show). Inside, the last comes first, so that the three sigmoids are neighbours.
"""

from types import ModuleType
from typing import Any

import numpy as np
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


def quickest(*tensors: Tensor) -> tuple[ModuleType, list[Any]]:
    """The library for small steps on these tensors, and its views of them."""
    return (np, [tensor.detach().numpy() for tensor in tensors]) if tensors[0].is_cpu else (torch, list(tensors))


class _Turns(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        steps, models, _, samples = inputs.shape
        cells, hidden = weight.shape[1], weight.shape[2] // 4
        weight = weight.transpose(0, 1).roll(hidden, 2)
        halved = weight.clone()
        halved[:, :, : 3 * hidden] *= 0.5
        read = inputs.new_empty(steps + 1, models, weight.shape[3], samples)  # all that each step reads
        read[:-1, :, cells * hidden : -1], read[:, :, -1] = inputs, 1
        read[0, :, : cells * hidden] = start[0].transpose(0, 1).flatten(1, 2)
        gates = inputs.new_empty(steps, models, 4 * hidden, samples)
        memories = inputs.new_empty(cells + steps, models, hidden, samples)
        memories[:cells] = start[1]
        squashed = inputs.new_empty(steps, models, hidden, samples)
        _forward_steps(halved, read, gates, memories, squashed)
        context.save_for_backward(weight, read, gates, memories, squashed)
        context.set_materialize_grads(False)
        return read[1:, :, (cells - 1) * hidden : cells * hidden], memories[cells:]

    @staticmethod
    @once_differentiable
    def backward(context: Any, by_output: Tensor | None, by_memory: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        weight, read, gates, memories, squashed = context.saved_tensors
        cells, hidden = len(weight), squashed.shape[2]
        by_states = memories.new_zeros(2, *memories.shape)  # outputs and memories, each with those of `start`
        for by_state, given in zip(by_states, (by_output, by_memory), strict=True):
            if given is not None:
                by_state[cells:] = given
        slopes, through_tanh = _slopes(gates, memories[:-cells], squashed)
        by_read, by_weight = torch.empty_like(read[:-1]), torch.zeros_like(weight)
        keeps = gates[:, :, 2 * hidden : 3 * hidden]
        _backward_steps(weight, read, keeps, through_tanh, slopes, by_states, by_read, by_weight)
        return by_read[:, :, cells * hidden : -1], by_weight.roll(-hidden, 2).transpose(0, 1), by_states[:, :cells]


@np.errstate(all="ignore")  # as in PyTorch; whoever trains checks for divergence
def _forward_steps(*tensors: Tensor) -> None:
    """Each step writes its output straight into what the next one reads."""
    xp, (weights, read, gates, memories, squashed) = quickest(*tensors)
    cells, hidden = len(weights), squashed.shape[2]
    outputs, sigmoids = read[1:, :, (cells - 1) * hidden : cells * hidden], gates[:, :, : 3 * hidden]
    show, write, keep, candidate = (gates[:, :, gate * hidden : (gate + 1) * hidden] for gate in range(4))
    for step, (every_gate, sigmoid, memory, tanh) in enumerate(
        zip(gates, sigmoids, memories[cells:], squashed, strict=True)
    ):
        xp.tanh(xp.matmul(weights[step % cells], read[step], out=every_gate), out=every_gate)
        sigmoid += 1
        sigmoid *= 0.5
        xp.multiply(keep[step], memories[step], out=memory)
        memory += xp.multiply(write[step], candidate[step], out=tanh)
        xp.multiply(show[step], xp.tanh(memory, out=tanh), out=outputs[step])
        if cells == 2:
            read[step + 1, :, :hidden] = read[step, :, hidden : 2 * hidden]


@np.errstate(all="ignore")
def _backward_steps(*tensors: Tensor) -> None:
    """From the last step to the first, `slopes` become the gradients of the gates' inputs."""
    xp, (weights, read, keeps, through_tanh, slopes, by_states, by_read, by_weights) = quickest(*tensors)
    (by_outputs, by_memories), cells, hidden = by_states, len(weights), keeps.shape[2]
    four = slopes.reshape(*slopes.shape[:2], 4, hidden, -1)
    for step in reversed(range(len(slopes))):
        by_output, by_memory, cell = by_outputs[step + cells], by_memories[step + cells], step % cells
        by_memory += by_output * through_tanh[step]
        by_memories[step] += by_memory * keeps[step]
        four[step, :, 0] *= by_output
        four[step, :, 1:] *= by_memory[:, None]
        by_weights[cell] += slopes[step] @ read[step].mT
        by_seen = xp.matmul(weights[cell].mT, slopes[step], out=by_read[step])
        for earlier in range(cells):
            by_outputs[step + earlier] += by_seen[:, earlier * hidden : (earlier + 1) * hidden]


def _slopes(gates: Tensor, before: Tensor, squashed: Tensor) -> tuple[Tensor, Tensor]:
    """How the output moves with the first gate's input and the memory with the others'; then the output with it."""
    show, write, keep, candidate = gates.chunk(4, 2)
    slopes = torch.empty_like(gates)
    by_show, by_write, by_keep, by_candidate = slopes.chunk(4, 2)
    torch.ops.aten.sigmoid_backward(squashed, show, grad_input=by_show)
    torch.ops.aten.sigmoid_backward(candidate, write, grad_input=by_write)
    torch.ops.aten.sigmoid_backward(before, keep, grad_input=by_keep)
    torch.ops.aten.tanh_backward(write, candidate, grad_input=by_candidate)
    return slopes, torch.ops.aten.tanh_backward(show, squashed)
