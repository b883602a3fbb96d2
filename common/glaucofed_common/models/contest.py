"""The networks of a study, which are all trained at once.

Shapes: E entrants, V variants of each, K folds, B rows, P biomarkers.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from glaucofed_common.messages import Array
from glaucofed_common.models.network import Weights

# The weights' gradients, in their order, from the loss's slope by the logits (E, V, K, B) and from each row's share
# (E, 1, K, B) of any further loss that a network has. It can be called once.
Backward = Callable[[Tensor, Tensor], Weights]


class Contest(Protocol):
    @property
    def variants(self) -> Sequence[str]:
        """An entrant's figures are the mean over these."""

    def initial(self, rng: np.random.Generator, folds: int) -> dict[str, Array]: ...

    def shares(self, held: Array) -> dict[str, Array]:
        """Per weight, to broadcast: where a site has a say, given the inputs it holds per entrant (E, P)."""

    def decay(self, name: str, weight: Array) -> Array:
        """Like `weight`: each entry's share of the task's `prior`."""

    def forward(self, weights: Weights, values: Tensor, generator: torch.Generator | None) -> tuple[Tensor, Backward]:
        """Logits (E, V, K, B) for z-scores (K, B, P) that are NaN where absent, and the way to the weights' gradients.

        `generator` is None in scoring.
        """
