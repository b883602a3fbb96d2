"""What a biomarker network must provide. Scaling, federation, preferences, privacy and scoring are done around it.

Many copies of a network, its members, are trained at once: every weight and every batch has a leading axis for them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from glaucofed_common.messages import Array
from glaucofed_common.scoring import INTERCEPT, LINEAR

Weights = Mapping[str, Tensor]


@dataclass(frozen=True)
class Parameter:
    initial: Array  # for one member
    axes: tuple[int, ...] = ()  # those that run over biomarkers: their entries are averaged among the holders only
    decay: float = 1.0  # its share of the task's `prior`; 0 for a bias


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
