"""A preference: what the global model tells an endpoint about its task."""

from pydantic import Field

from glaucofed_common.config import Strict


class Preference(Strict):
    """The empty preference reproduces the plain model exactly."""

    version: int = 0
    matrix: dict[str, dict[str, float]] = Field(default_factory=dict)  # what is estimated: {from what: coefficient}
    training: dict[str, float] = Field(default_factory=dict)  # what training treats differently: how strongly
    weight: dict[str, float] = Field(default_factory=dict)  # input or node: its factor
