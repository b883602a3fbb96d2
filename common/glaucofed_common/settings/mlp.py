"""The MLP's keys in a run file."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from glaucofed_common.settings.biomarkers import BiomarkerTask

if TYPE_CHECKING:
    from glaucofed_common.models.network import Network


class MlpTask(BiomarkerTask):
    PAPER: ClassVar[Mapping[str, Any]] = {
        "loss": "mse",
        "local_optimiser": "adam",
        "learning_rate": 0.01,
        "folds": 10,
        "repeats": 1,
        "prior": 0,
        "hide": 0,
        "linear": False,
        "adapt": False,
        "preferences": False,
    }

    hidden: tuple[Annotated[int, Field(ge=1, le=512)], ...] = Field((20, 10), min_length=1, max_length=6)
    visits: Literal[1] = 1

    def network(self, inputs: Sequence[str]) -> "Network":
        from glaucofed_common.models.mlp import Mlp

        return Mlp(len(inputs), self.hidden, starts_silent=self.linear)
