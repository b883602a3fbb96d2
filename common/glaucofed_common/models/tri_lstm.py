"""The TRI-LSTM: two coupled LSTMs, the readers, take a visit's biomarkers in turn. A third, the judge, follows.

    h1[t] = LSTM1([u[t], h2[t-1]])    h2[t] = LSTM2([v[t], h1[t]])    h3[t] = LSTM3([h1[t], h2[t], u[t], v[t]])

Each reader has a head, which predicts low, middle or high for every biomarker not yet read. The judge gives the
verdict, and carries its state from one visit of an eye to the next.

Shapes: F members, B rows, P biomarkers, S steps (two for each t), H hidden units. A matrix's last column is its bias.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from glaucofed_common.messages import Array
from glaucofed_common.models.network import Batch, Output, Parameter, Weights
from glaucofed_common.models.tri_lstm_cells import take_turns
from glaucofed_common.models.tri_lstm_heads import heads_loss
from glaucofed_common.models.tri_lstm_reading import Reading, Visits, at_end, deal

ROWS_AT_ONCE = 2048  # in scoring, over all members
# Shares of the task's prior. Adam would use a full share to wipe out an LSTM before its small gradients had a say.
DECAY, OTHER_DECAY = {"verdict": 1.0, "heads.linear": 1.0, "heads.output": 1.0}, 0.03
BIOMARKER_AXES = {"identity": (0,), "direction": (0,), "heads.output": (2,), "heads.linear": (0, 1)}


@dataclass(frozen=True)
class TriLstm:
    inputs: int
    width: int
    hidden: int
    masked: float = 0.15  # the share of values that training hides
    dropout: float = 0.1
    shuffle: bool = True
    linear: bool = True  # the heads have a linear path, and the verdict starts at 0 beside its own

    def parameters(self, rng: np.random.Generator) -> dict[str, Parameter]:
        inputs, width, hidden = self.inputs, self.width, self.hidden
        spread = hidden**-0.5
        initial = {
            "identity": rng.normal(0, 1, (inputs, width)),
            "direction": rng.normal(0, 1, (inputs, width)),
            "readers": lstm_weights(rng, 2, hidden, width),
            "judge": lstm_weights(rng, 1, hidden, 2 * hidden + 2 * width + 1),
            "heads.hidden": rng.normal(0, spread, (2, hidden, hidden + 1)),
            "heads.output": np.zeros((2, 3, inputs, hidden + 1)),
            "verdict": rng.normal(0, 0 if self.linear else spread, hidden),
        }
        if self.linear:
            initial["heads.linear"] = np.zeros((inputs, inputs))
        return {
            name: Parameter(array, BIOMARKER_AXES.get(name, ()), DECAY.get(name, OTHER_DECAY))
            for name, array in initial.items()
        }

    def forward(self, weights: Weights, batch: Batch, generator: torch.Generator | None) -> Output:
        # A biomarker that no row has would never be read or scored, so it need not be computed.
        columns = batch.present.flatten(0, 2).any(0).nonzero()[:, 0]
        columns = columns if len(columns) else columns.new_zeros(1)
        weights = narrow(weights, columns)
        batch = Batch(batch.values[..., columns], batch.present[..., columns], batch.elapsed, batch.valid)
        keys = self.orders().to(batch.values.device)[:, columns, None]
        if generator is not None:
            return self._train(weights, batch, keys[0], generator)
        members, _, visits = batch.valid.shape
        size = max(ROWS_AT_ONCE // (members * visits), 1)
        parts = (tensor.split(size, 1) for tensor in (batch.values, batch.present, batch.elapsed, batch.valid))
        return Output(torch.cat([self._score(weights, Batch(*part), keys) for part in zip(*parts, strict=True)], 1))

    def orders(self) -> Tensor:
        """Sort keys (orders, P) of the fixed orders that scoring averages: a shuffled one and its reverse."""
        if not self.shuffle:
            return torch.arange(self.inputs)[None] / self.inputs
        keys = torch.arange(1, self.inputs + 1) * (5**0.5 - 1) / 2 % 1  # the golden ratio parts all neighbours
        return torch.stack([keys, 1 - keys])

    def draw(self, present: Tensor, fixed: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """For training on rows (F, P, B): what each one reads, and its sort keys.

        A gap in a column is read as the mean, so that training never sees which values were measured.
        """
        keys, luck = uniform(generator, present, 2, *present.shape)
        return present.any(2, keepdim=True) & (luck >= self.masked), keys if self.shuffle else fixed

    def _score(self, weights: Weights, batch: Batch, keys: Tensor) -> Tensor:
        visits = Visits.of(batch.valid)
        values, present, elapsed = map(visits.pack, (batch.values, batch.present, batch.elapsed[..., None]))
        states = []
        for order in keys:
            reading = deal(values, present, order)
            states.append(judge(weights, reading, *read(weights, reading), elapsed, visits.blocks))
        return visits.unpack((weights["verdict"][:, :, None] * torch.stack(states).mean(0)).sum(1))

    def _train(self, weights: Weights, batch: Batch, fixed: Tensor, generator: torch.Generator) -> Output:
        visits = Visits.of(batch.valid)
        values, present, elapsed = map(visits.pack, (batch.values, batch.present, batch.elapsed[..., None]))
        members, _, rows = values.shape
        reading = deal(values, *self.draw(present, fixed, generator))
        kept = (uniform(generator, values, 3, members, self.hidden, rows) >= self.dropout) / (1 - self.dropout)
        tokens, outputs = read(weights, reading)
        state = judge(weights, reading, tokens, outputs, elapsed, visits.blocks)
        logits = (weights["verdict"][:, :, None] * state * kept[2]).sum(1)
        return Output(visits.unpack(logits), visits.unpack(heads_loss(weights, reading, outputs, present, kept[:2])))


def lstm_weights(rng: np.random.Generator, cells: int, hidden: int, inputs: int) -> Array:
    """A `weight` for `take_turns`. The forget gates start mostly open."""
    weights: Array = rng.uniform(-1, 1, (cells, 4 * hidden, cells * hidden + inputs + 1)) * hidden**-0.5
    weights[:, hidden : 2 * hidden, -1] += 2
    return weights


def uniform(generator: torch.Generator, like: Tensor, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device).to(like.device)


def narrow(weights: Weights, columns: Tensor) -> dict[str, Tensor]:
    """The same network over these biomarkers alone."""
    narrowed = dict(weights)
    if len(columns) < weights["identity"].shape[1]:
        for name in BIOMARKER_AXES.keys() & weights.keys():
            for axis in BIOMARKER_AXES[name]:
                narrowed[name] = narrowed[name].index_select(axis + 1, columns)
    return narrowed


def read(weights: Weights, reading: Reading) -> tuple[Tensor, Tensor]:
    """The tokens u[0], v[0], u[1], ... (S, F, W, B) and the readers' outputs h1[0], h2[0], h1[1], ... (S, F, H, B)."""
    tokens = reading.tokens(weights["identity"], weights["direction"])
    return tokens, take_turns(tokens, weights["readers"])[0]


def judge(
    weights: Weights, reading: Reading, tokens: Tensor, outputs: Tensor, elapsed: Tensor, blocks: list[int]
) -> Tensor:
    """The judge's output (F, H, B) at each visit's end. `elapsed` (F, 1, B) is in years; `Visits` has `blocks`."""
    halves = [half for sequence in (outputs, tokens) for half in sequence.unflatten(0, (-1, 2)).unbind(1)]
    inputs = torch.cat([*halves, elapsed.log1p().expand(len(tokens) // 2, -1, -1, -1)], 2)
    start, ends = None, []
    for block, last, going_on in zip(
        inputs.split(blocks, 3), reading.last.split(blocks, 1), [*blocks[1:], 0], strict=True
    ):
        output, memory = take_turns(block, weights["judge"], start)
        ends.append(at_end(output, last))
        if going_on:
            start = torch.stack([ends[-1], at_end(memory, last)])[:, None, ..., :going_on]
    return torch.cat(ends, 2)
