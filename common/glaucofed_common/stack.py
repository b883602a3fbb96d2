"""What the server and the sites agree on before they train a biomarker model.

One set of tensors holds a stack of members: one per fold and repeat, one per site that is left out, and last the one
that is published. Each member has its own scaling and candidate preferences, so none has seen its test patients. With
preferences the stack is repeated once per variant, and the plain variant comes first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from glaucofed_common.config import Strict
from glaucofed_common.messages import Array, Arrays, Instruction
from glaucofed_common.modelfolder import Card, Model, Scale
from glaucofed_common.preferences import Preference
from glaucofed_common.scoring import INPUTS
from glaucofed_common.settings.biomarkers import BiomarkerTask

SCALE, SURVEY, TRAIN_CANDIDATES, TRIAL, TRAIN, FINAL = "scale", "survey", "candidates", "trial", "train", "final"
MATRIX, TRAINING, WEIGHT, TOGETHER = "matrix", "training", "weight", "together"
TRIED, PROMOTED = "tried/", "promoted"  # arrays of the final step: the weights at the trial, and each member's variant

Forms = tuple[str, ...]


class Layout(Strict):
    inputs: tuple[str, ...]
    folds: int
    repeats: int  # 0 without cross-validation
    left_out: tuple[str, ...] = ()
    variants: tuple[Forms, ...] = ((),)
    together: tuple[tuple[str, ...], ...] = ()

    @property
    def members(self) -> int:
        return self.folds * self.repeats + len(self.left_out) + 1


@dataclass(frozen=True)
class Setup:
    layout: Layout
    mean: Array  # (members, inputs); NaN where nothing is known, and the network then does not read that input
    sd: Array
    patients: Array  # (members, inputs) labelled training patients who have it; 0 where all sites withheld theirs
    prevalence: Array  # (members,)
    correlation: Array  # (members, inputs, inputs): the candidate matrix
    scramble: Array  # (members, inputs): the candidate training preference
    factors: Array  # (members, inputs): the candidate weights

    @classmethod
    def from_sums(
        cls,
        layout: Layout,
        moments: Array,
        labels: Array,
        patients: Array,
        public: tuple[ArrayLike, ArrayLike] = (np.nan, np.nan),
    ) -> Self:
        """A setup with empty candidates. The `public` mean and deviation stand in where the sums say nothing.

        `moments` is (3, members, inputs): weight, sum, sum of squares. `labels` is (2, members): the weight of all
        labelled rows, and of the positive ones.
        """
        typical, spread = public
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = moments[1] / moments[0]
            variance = moments[2] / moments[0] - mean**2
            sd = np.where(variance > 1e-12 * mean**2, np.sqrt(variance), spread)
        mean = np.where(moments[0] > 0, mean, typical)
        known = np.isfinite(mean) & (sd > 0)
        mean, sd = np.where(known, mean, np.nan), np.where(known, sd, 1.0)
        identity = np.tile(np.eye(mean.shape[1], dtype=np.float32), (len(mean), 1, 1))
        prevalence = (labels[1] + 1) / (labels[0] + 2)
        return cls(layout, mean, sd, patients, prevalence, identity, np.zeros(mean.shape), np.ones(mean.shape))

    @classmethod
    def read(cls, instruction: Instruction) -> Self:
        return cls(read_layout(instruction), **instruction.frozen)

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    def thresholds(self, task: BiomarkerTask) -> Array:
        """(members,): the prevalence, at which a calibrated risk has the largest sum of sensitivity and specificity."""
        return self.prevalence if task.adapt else np.full(len(self.prevalence), 0.5)

    def preference(self, member: int, variant: int) -> Preference:
        forms, inputs = self.layout.variants[variant], self.layout.inputs
        chosen: dict[str, Any] = {}
        if MATRIX in forms:
            rows = zip(inputs, self.correlation[member] - np.eye(len(inputs)), strict=True)
            chosen[MATRIX] = {name: _by_name(inputs, row, 0) for name, row in rows if row.any()}
        if TRAINING in forms:
            chosen[TRAINING] = _by_name(inputs, self.scramble[member], 0)
        if WEIGHT in forms:
            chosen[WEIGHT] = _by_name(inputs, self.factors[member], 1)
        if TOGETHER in forms:
            chosen[TOGETHER] = self.layout.together
        return Preference(version=int(any(chosen.values())), **chosen)

    def model(self, task: BiomarkerTask, weights: Arrays, variant: int, reads: Array, synthetic: bool) -> Model:
        """The published member of one variant. `reads` is (inputs,): those that the model is to use."""
        layout = self.layout
        scaling = {
            name: Scale(mean=mean, sd=sd)
            for name, mean, sd, read in zip(layout.inputs, self.mean[-1], self.sd[-1], reads, strict=True)
            if read and np.isfinite(mean)
        }
        card = Card(
            task=task,
            biomarkers=tuple(scaling),
            scaling=scaling,
            threshold=float(self.thresholds(task)[-1]),
            preference=self.preference(-1, variant),
            synthetic=synthetic,
            details={INPUTS: list(layout.inputs)},
        )
        place = (variant + 1) * layout.members - 1
        return Model(card, {name: np.array(tensor[place]) for name, tensor in weights.items()})


def read_layout(instruction: Instruction) -> Layout:
    return Layout.model_validate(instruction.values["layout"])


def layout_values(layout: Layout) -> Mapping[str, Any]:
    return {"layout": layout.model_dump(mode="json")}


def _by_name(names: Sequence[str], values: Array, neutral: float) -> dict[str, float]:
    return {name: round(float(value), 3) for name, value in zip(names, values, strict=True) if value != neutral}
