"""The TRI-LSTM's keys in a run file."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from glaucofed_common.settings.biomarkers import BiomarkerTask

if TYPE_CHECKING:
    from glaucofed_common.models.tri_lstm import TriLstm


class TriLstmTask(BiomarkerTask):
    PAPER: ClassVar[Mapping[str, Any]] = {
        "width": 16,
        "hidden": 48,
        "local_optimiser": "radam",
        "batch": 512,
        "rounds": 10,
        "steps": 30,
        "folds": 4,
        "prior": 0,
        "linear": False,
        "adapt": False,
    }

    width: int = Field(8, ge=1, le=128)  # of a biomarker's token
    hidden: int = Field(16, ge=1, le=256)  # units of each LSTM
    masked: float = Field(0.15, ge=0, lt=1)  # the share of values that training hides, and has the heads predict
    dropout: float = Field(0.1, ge=0, lt=1)
    shuffle: bool = True

    rounds: int = Field(8, ge=1, le=10_000)
    steps: int = Field(15, ge=1, le=10_000)
    visits: int = Field(4, ge=1, le=64)
    repeats: int = Field(1, ge=1, le=20)
    learning_rate: float = Field(0.02, gt=0)
    local_optimiser: Literal["sgd", "adam", "radam"] = "adam"
    hide: float = Field(0, ge=0, le=1)
    preferences: bool = False

    def network(self, inputs: Sequence[str]) -> "TriLstm":
        from glaucofed_common.models.tri_lstm import TriLstm

        return TriLstm(len(inputs), self.width, self.hidden, self.masked, self.dropout, self.shuffle, self.linear)
