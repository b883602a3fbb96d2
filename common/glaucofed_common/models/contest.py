"""The networks of a study, which are all trained at once.

Shapes: E entrants, V variants of each, K folds, B rows, P biomarkers. Every weight's first axis is the fold.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from glaucofed_common.messages import Array
from glaucofed_common.models.network import Weights


class Contest(Protocol):
    @property
    def variants(self) -> Sequence[str]:
        """An entrant's figures are the mean over these."""

    def initial(self, rng: np.random.Generator, folds: int) -> dict[str, Array]: ...

    def shares(self, held: Array) -> dict[str, Array]:
        """Per weight, to broadcast: where a site has a say, given the inputs it holds per entrant (E, P)."""

    def decay(self, name: str, weight: Array) -> Array:
        """Like `weight`: each entry's share of the task's `prior`."""

    def forward(
        self, weights: Weights, values: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor | None]:
        """Logits (E, V, K, B) and any further loss of that shape, for z-scores (K, B, P) that are NaN where absent."""
