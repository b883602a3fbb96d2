"""The TRI-LSTM beside a plain RNN, a plain LSTM and logistic regression. All judge one examination at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from glaucofed_common.messages import Array
from glaucofed_common.models.contest import Backward
from glaucofed_common.models.network import Batch, Network, Output, Parameter, Weights, WithLinearPath
from glaucofed_common.models.tri_lstm import TriLstm, lstm_weights, uniform
from glaucofed_common.models.tri_lstm_cells import take_turns
from glaucofed_common.models.tri_lstm_reading import Visits, at_end, deal, single_visits


@dataclass(frozen=True)
class OneReader:
    """One recurrent layer over the tokens of `peer`, with its sizes, orders, hiding and dropout."""

    peer: TriLstm
    gated: bool  # an LSTM; otherwise an Elman RNN

    def parameters(self, rng: np.random.Generator) -> dict[str, Parameter]:
        shared = self.peer.parameters(rng)
        cell = lstm_weights(rng, 1, self.peer.hidden, self.peer.width)
        own = Parameter(cell if self.gated else cell[0, : self.peer.hidden])
        return {"cell": own, **{name: shared[name] for name in ("identity", "direction", "verdict")}}

    def forward(self, weights: Weights, batch: Batch, generator: torch.Generator | None) -> Output:
        visits, peer = Visits.of(batch.valid), self.peer
        values, present = visits.pack(batch.values), visits.pack(batch.present)
        orders = peer.orders().to(values.device)[:, :, None]
        if generator is None:
            state = torch.stack([self._read(weights, values, present, keys) for keys in orders]).mean(0)
        else:
            state = self._read(weights, values, *peer.draw(present, orders[0], generator))
            state = state * (uniform(generator, state, *state.shape) >= peer.dropout) / (1 - peer.dropout)
        return Output(visits.unpack((weights["verdict"][:, :, None] * state).sum(1)))

    def _read(self, weights: Weights, values: Tensor, readable: Tensor, keys: Tensor) -> Tensor:
        tokens = deal(values, readable, keys).tokens(weights["identity"], weights["direction"])
        outputs = take_turns(tokens, weights["cell"])[0] if self.gated else _elman(tokens, weights["cell"])
        return at_end(outputs, (readable.sum(1) - 1).clamp(min=0))


def _elman(tokens: Tensor, weight: Tensor) -> Tensor:
    hidden = weight.shape[1]
    own, outputs = weight[..., :hidden], [tokens.new_zeros(len(weight), hidden, tokens.shape[3])]
    for given in weight[..., hidden:-1] @ tokens + weight[..., -1:]:
        outputs.append(torch.baddbmm(given, own, outputs[-1]).tanh())
    return torch.stack(outputs[1:])


class Silent:
    """No network at all: beside a linear path, this leaves a logistic regression."""

    def parameters(self, rng: np.random.Generator) -> dict[str, Parameter]:
        return {}

    def forward(self, weights: Weights, batch: Batch, generator: torch.Generator | None) -> Output:
        return Output(torch.zeros_like(batch.elapsed))


@dataclass(frozen=True)
class SequenceModels:
    networks: Mapping[str, Network]
    variants: Sequence[str] = ("",)

    @cached_property
    def _parameters(self) -> dict[str, dict[str, Parameter]]:
        return {name: network.parameters(np.random.default_rng(0)) for name, network in self.networks.items()}

    def initial(self, rng: np.random.Generator, folds: int) -> dict[str, Array]:
        weights: dict[str, Array] = {}
        for name, network in self.networks.items():
            draws = [network.parameters(rng) for _ in range(folds)]
            weights |= {f"{name}.{key}": np.array([draw[key].initial for draw in draws], "f4") for key in draws[0]}
        return weights

    def shares(self, held: Array) -> dict[str, Array]:
        return {
            f"{name}.{key}": inputs.any() * parameter.spread(inputs[None])
            for inputs, (name, parameters) in zip(held, self._parameters.items(), strict=True)
            for key, parameter in parameters.items()
        }

    def decay(self, name: str, weight: Array) -> Array:
        return np.ones_like(weight)

    def forward(self, weights: Weights, values: Tensor, generator: torch.Generator | None) -> tuple[Tensor, Backward]:
        batch = single_visits(values)
        weights = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        outputs = [
            network.forward({key: weights[f"{name}.{key}"] for key in self._parameters[name]}, batch, generator)
            for name, network in self.networks.items()
        ]
        logits = torch.stack([output.logits for output in outputs])[:, None, ..., 0]
        losses = torch.stack([0 * batch.elapsed if output.loss is None else output.loss for output in outputs])
        return logits.detach(), partial(_gradients, weights, logits, losses[:, None, ..., 0])


def _gradients(weights: Weights, logits: Tensor, losses: Tensor, slope: Tensor, share: Tensor) -> Weights:
    total = (logits * slope + losses * share).sum()
    return dict(zip(weights, torch.autograd.grad(total, list(weights.values())), strict=True))


def sequence_models(names: Sequence[str], inputs: int, width: int, hidden: int) -> SequenceModels:
    """Only `logistic_regression` and `tri_lstm_linear`, which is the default TRI-LSTM, have a linear path."""
    default = TriLstm(inputs, width, hidden)
    networks: dict[str, Network] = {"logistic_regression": Silent(), "tri_lstm_linear": default}
    linear = set(networks)
    for order in "fixed", "shuffled":
        peer = replace(default, shuffle=order == "shuffled", linear=False)
        networks[f"rnn_{order}"], networks[f"lstm_{order}"] = OneReader(peer, False), OneReader(peer, True)
        networks[f"tri_lstm_{order}"] = peer
    return SequenceModels({name: WithLinearPath(networks[name], inputs, name in linear) for name in names})
