"""The keys of every model that reads a table of biomarkers."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, get_args

from pydantic import Field

from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.runfile import Task

if TYPE_CHECKING:
    from glaucofed_common.models.network import Network

DIFFERENCE = "_right_minus_left"
MOST_INPUTS = 256
VASCULAR = ("octa", "vessel")
Form = Literal["matrix", "training", "weight", "together"]


class BiomarkerTask(Task):
    """A model subclasses this, sets its defaults and `PAPER`, and defines `network`."""

    biomarkers: tuple[str, ...] | None = Field(None, min_length=1)  # names or categories; None: all for this node
    differences: tuple[str, ...] = ()  # biomarkers whose right-minus-left difference is an input too
    visits: int = Field(1, ge=1, le=64)  # the longest run of one eye's visits in training; 1: each row stands alone

    cross_validation: bool = True  # False: one split, and the model never trains on its test patients
    folds: int = Field(5, ge=2, le=20)
    repeats: int = Field(5, ge=1, le=20)
    leave_one_site_out: bool = False

    steps: int = Field(25, ge=1, le=10_000)  # at each site, in each round
    batch: int = Field(64, ge=1, le=4096)  # series
    learning_rate: float = Field(0.05, gt=0)
    local_optimiser: Literal["sgd", "adam", "radam"] = "sgd"
    loss: Literal["cross_entropy", "mse"] = "cross_entropy"
    prior: float = Field(0.5, ge=0)  # L2 penalty: this, times the inputs, over the patients who have the biomarker
    hide: float = Field(0.6, ge=0, le=1)  # the share of training rows that are shown a random subset of biomarkers
    linear: bool = True  # a logistic regression beside the network
    adapt: bool = True  # each site has its own intercept, and adapts the finished model to its patients
    forms: tuple[Form, ...] = get_args(Form)  # the forms of preference that are tried
    private_rate: float = Field(0.1, gt=0, le=1)  # under differential privacy: the share of patients in each step

    @property
    def derive(self) -> str | None:
        return "glaucofed_clients.nodes.vessel.derive:refresh" if self.node == "vessel" else None

    @property
    def masks_hide(self) -> bool:
        """Two totals that differ by one site give that site's terms away, masked or not."""
        return not self.leave_one_site_out

    def network(self, inputs: Sequence[str]) -> "Network":
        """The network over these inputs. Import torch inside, so that reading a run file stays quick."""
        raise NotImplementedError

    def inputs(self, held: Mapping[str, Biomarker], known: Mapping[str, Biomarker]) -> tuple[str, ...]:
        """The model's inputs among the biomarkers `held`. A name that is not `known` either is a mistake."""
        known = {**known, **held}
        categories = {biomarker.category for biomarker in known.values()}
        for key, names, valid in (
            ("biomarkers", self.biomarkers or (), {*known, *categories}),
            ("differences", self.differences, set(known)),
        ):
            for name in sorted(set(names) - valid):
                raise InputError(f"task '{self.name}': {key}: '{name}' is not known; {suggest(name, sorted(valid))}")
        inputs = self.among(held)
        if len(inputs) > MOST_INPUTS:
            raise InputError(
                f"task '{self.name}': biomarkers: the sites hold {len(inputs)}; name at most {MOST_INPUTS}"
            )
        return inputs

    def among(self, held: Mapping[str, Biomarker]) -> tuple[str, ...]:
        chosen = sorted(name for name, biomarker in held.items() if self._reads(name, biomarker.category))
        return (*chosen, *sorted({name + DIFFERENCE for name in self.differences if name in held}))

    def _reads(self, name: str, category: str) -> bool:
        if self.biomarkers is not None:
            return name in self.biomarkers or category in self.biomarkers
        return category in VASCULAR if self.node == "vessel" else category not in ("quality", "vessel")
