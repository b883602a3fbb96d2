"""A preference: what the global model tells an endpoint about its task."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from glaucofed_common.config import Strict


class Preference(Strict):
    """The empty preference reproduces the plain model exactly.

    On a biomarker model, `matrix` holds correlations, from which an endpoint estimates whatever it did not measure.
    `training` is the chance that a biomarker is scrambled in training, and `weight` scales its z-score.
    """

    version: int = 0
    matrix: dict[str, dict[str, float]] = Field(default_factory=dict)  # what is estimated: {from what: how closely}
    training: dict[str, float] = Field(default_factory=dict)  # what training treats differently: how strongly
    weight: dict[str, float] = Field(default_factory=dict)  # input or node: its factor
    together: tuple[tuple[str, ...], ...] = ()  # associated biomarkers, which training shows and hides as one

    def correlation(self, inputs: Sequence[str]) -> np.ndarray:
        """`matrix` as (inputs, inputs)."""
        return np.array([[self.matrix.get(row, {}).get(name, float(row == name)) for name in inputs] for row in inputs])

    def factors(self, inputs: Sequence[str]) -> np.ndarray:
        """`weight` as (inputs,)."""
        return np.array([self.weight.get(name, 1.0) for name in inputs])
