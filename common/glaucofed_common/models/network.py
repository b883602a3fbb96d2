"""What a biomarker network must provide. Scaling, federation, preferences, privacy and scoring are done around it.

Many copies of a network, its members, are trained at once: every weight and every batch has a leading axis for them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from glaucofed_common.errors import Failure
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.modelfolder import Model
from glaucofed_common.scoring import INPUTS, INTERCEPT, LINEAR
from glaucofed_common.settings.biomarkers import BiomarkerTask

Weights = Mapping[str, Tensor]
SANE_LOGIT = 100.0


@dataclass(frozen=True)
class Parameter:
    initial: Array  # for one member
    axes: tuple[int, ...] = ()  # those that run over biomarkers: their entries are averaged among the holders only
    decay: float = 1.0  # its share of the task's `prior`; 0 for a bias
    pace: float = 1.0  # its multiple of the learning rate under SGD

    def spread(self, values: Array) -> Array:
        """(members, biomarkers) laid along this tensor's biomarker axes; its other axes have length 1.

        An entry of two biomarkers gets the smaller of their values, and one that serves them all gets the largest.
        """
        spread = values.max(axis=1).reshape(-1, *[1] * self.initial.ndim)
        for axis in self.axes:
            others = [other + 1 for other in range(self.initial.ndim) if other != axis]
            spread = np.minimum(spread, np.expand_dims(values, others))
        return np.asarray(spread)


@dataclass(frozen=True)
class Batch:
    """Series of visits, oldest first, padded at the end. A task that reads one visit gets series of one."""

    values: Tensor  # (members, series, visits, biomarkers) z-scores; where not present, 0 or the preference's estimate
    present: Tensor  # the same shape, bool
    elapsed: Tensor  # (members, series, visits) years since the visit before; 0 for the first
    valid: Tensor  # (members, series, visits) bool; False for padding


@dataclass(frozen=True)
class Output:
    logits: Tensor  # (members, series, visits) log-odds of glaucoma
    loss: Tensor | None = None  # the same shape: a further training loss, added to the verdict's


class Network(Protocol):
    def parameters(self, rng: np.random.Generator) -> dict[str, Parameter]: ...

    def forward(self, weights: Weights, batch: Batch, generator: torch.Generator | None) -> Output:
        """`generator` is the only source of randomness in training. It is None in scoring.

        One member's result depends on no other member, and a visit's on no other series and no later visit.
        """


@dataclass(frozen=True)
class WithLinearPath:
    """A network plus an intercept and, if `linear`, a logistic regression whose log-odds are added to its own."""

    network: Network
    inputs: int
    linear: bool

    def parameters(self, rng: np.random.Generator) -> dict[str, Parameter]:
        path = {LINEAR: Parameter(np.zeros(self.inputs), axes=(0,))} if self.linear else {}
        return {**self.network.parameters(rng), **path, INTERCEPT: Parameter(np.zeros(()), decay=0)}

    def forward(self, weights: Weights, batch: Batch, generator: torch.Generator | None) -> Output:
        output = self.network.forward(weights, batch, generator)
        logits = output.logits + weights[INTERCEPT][:, None, None]
        if self.linear:
            logits = logits + (batch.values * weights[LINEAR][:, None, None]).sum(-1)
        return Output(logits, output.loss)


def build(task: BiomarkerTask, inputs: Sequence[str]) -> Network:
    return WithLinearPath(task.network(inputs), len(inputs), task.linear)


def parameters_of(network: Network, seed: int) -> dict[str, Parameter]:
    return network.parameters(np.random.default_rng(seed))


def initial_weights(parameters: Mapping[str, Parameter], learnable: Array) -> dict[str, Array]:
    """Each member starts alike, but at 0 for a biomarker that is not `learnable` (members, biomarkers).

    A biomarker that no site trains then moves no verdict.
    """
    learnable = learnable | ~learnable.any(axis=1, keepdims=True)  # no site said: perhaps all are private
    return {name: (part.initial * part.spread(learnable)).astype(np.float32) for name, part in parameters.items()}


def as_tensors(weights: Arrays, device: torch.device | None = None) -> dict[str, Tensor]:
    return {name: torch.tensor(array, dtype=torch.float32, device=device) for name, array in weights.items()}


def check_forward(model: Model) -> None:
    """Refuse a model that gives no sane log-odds for an average eye, or for one extreme biomarker."""
    task, inputs = model.card.task, model.card.details[INPUTS]
    assert isinstance(task, BiomarkerTask)
    values = torch.cat([torch.zeros(1, len(inputs)), 3 * torch.eye(len(inputs)), -3 * torch.eye(len(inputs))])
    valid = torch.ones(1, len(values), 1, dtype=torch.bool)
    batch = Batch(values[None, :, None], valid[..., None].expand(-1, -1, -1, len(inputs)), 0.0 * valid, valid)
    weights = as_tensors({name: array[None] for name, array in model.weights.items()})
    if not (build(task, inputs).forward(weights, batch, None).logits.abs() < SANE_LOGIT).all():
        raise Failure(f"task '{task.name}' diverged, so no model was kept; lower `learning_rate` or `server_rate`")
