"""The keys of the two studies: which biomarker sets diagnose best, and which sequence model."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from glaucofed_common.catalogue import Biomarker
from glaucofed_common.config import Name, Strict
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.runfile import Task

if TYPE_CHECKING:
    from glaucofed_common.models.contest import Contest

Entries = Annotated[tuple[str, ...], Field(min_length=1)]  # names of biomarkers or of categories
Size = Annotated[tuple[Annotated[int, Field(ge=1, le=128)], ...], Field(min_length=1, max_length=4)]

BASE = ("iop", "systolic_pressure", "diastolic_pressure", "heart_rate", "field")
STRUCTURE = ("onh", "rnfl", "gcc", "macula")
# Each of these reads BASE too. An examination counts for a set if it has something of every group that is listed.
PAPER_SETS: Mapping[str, Sequence[Sequence[str]]] = {
    "base": [BASE],
    "choroid": [["choroid"]],
    "structure": [STRUCTURE],
    "rnfl_gcc": [["rnfl", "gcc"]],
    "haemodynamics": [["octa"]],
    "oct_octa": [STRUCTURE, ["octa"]],
}
SEQUENCE_MODELS = (
    "logistic_regression",
    *(f"{model}_{order}" for model in ("rnn", "lstm", "tri_lstm") for order in ("fixed", "shuffled")),
    "tri_lstm_linear",
)


class Entrant(Strict):
    """One line of a ranking."""

    name: str
    inputs: tuple[str, ...]
    needs: dict[str, tuple[str, ...]]  # groups of biomarkers by name; an examination must have one of each


class Lineup(Strict):
    """What the server tells the sites of a study."""

    entrants: tuple[Entrant, ...]  # those that some site holds
    inputs: tuple[str, ...]  # all that they read
    patients: int  # at the sites that tell their number


class StudyTask(Task):
    """Entrants are trained and scored out of fold, on the same folds. No model is kept."""

    folds: int = Field(10, ge=2, le=20)
    steps: int = Field(20, ge=1, le=10_000)  # at each site, in each round
    batch: int = Field(256, ge=1, le=4096)  # examinations
    learning_rate: float = Field(0.02, gt=0, le=1)  # it falls in equal steps from round to round
    local_optimiser: Literal["adam", "radam"] = "adam"
    loss: Literal["cross_entropy", "mse"] = "cross_entropy"
    prior: float = Field(2.0, ge=0)  # L2 penalty, over the number of patients in the consortium
    preferences: Literal[False] = False

    def entrants(self, known: Mapping[str, Biomarker]) -> list[Entrant]:
        """All that were asked for, held or not."""
        raise NotImplementedError

    def contest(self, entrants: Sequence[Entrant], inputs: Sequence[str]) -> "Contest":
        raise NotImplementedError

    def _expand(self, key: str, entries: Sequence[str], known: Mapping[str, Biomarker]) -> tuple[str, ...]:
        valid = sorted({*known, *(biomarker.category for biomarker in known.values())})
        for entry in sorted(set(entries) - set(valid)):
            raise InputError(f"task '{self.name}': {key}: '{entry}' is not known; {suggest(entry, valid)}")
        return tuple(name for name, biomarker in known.items() if name in entries or biomarker.category in entries)


class CompareTask(StudyTask):
    PAPER: ClassVar[Mapping[str, Any]] = {"loss": "mse", "prior": 0, "learning_rate": 0.01}

    sets: dict[Name, Entries] | None = Field(None, min_length=1, max_length=24)  # None: the paper's six
    sizes: tuple[Size, ...] = Field(((5, 3), (10, 3), (20, 10)), min_length=1, max_length=6)
    prior: float = Field(100.0, ge=0)  # on the first layer; with less, a set loses merely by being large

    def entrants(self, known: Mapping[str, Biomarker]) -> list[Entrant]:
        own = {name: [[entry] for entry in entries] for name, entries in (self.sets or {}).items()}
        entrants = []
        for name, groups in (own or PAPER_SETS).items():
            entries = [*(() if own else BASE), *(entry for group in groups for entry in group)]
            needs = {" or ".join(group): self._expand(f"sets.{name}", group, known) for group in groups}
            entrants.append(Entrant(name=name, inputs=self._expand(f"sets.{name}", entries, known), needs=needs))
        return entrants

    def contest(self, entrants: Sequence[Entrant], inputs: Sequence[str]) -> "Contest":
        from glaucofed_common.models.contest_sets import SetMlps

        reads = tuple(tuple(name in entrant.inputs for name in inputs) for entrant in entrants)
        return SetMlps(reads, {"x".join(map(str, size)): size for size in self.sizes})


class SequencesTask(StudyTask):
    PAPER: ClassVar[Mapping[str, Any]] = {
        "width": 16,
        "hidden": 48,
        "local_optimiser": "radam",
        "batch": 512,
        "steps": 30,
        "prior": 0,
    }

    biomarkers: Entries | None = None  # None: all but the reliability indices and the measures of vessel masks
    width: int = Field(8, ge=1, le=128)
    hidden: int = Field(16, ge=1, le=256)
    folds: int = Field(4, ge=2, le=20)
    batch: int = Field(64, ge=1, le=4096)

    def entrants(self, known: Mapping[str, Biomarker]) -> list[Entrant]:
        entries = self.biomarkers or sorted({entry.category for entry in known.values()} - {"quality", "vessel"})
        inputs = self._expand("biomarkers", entries, known)
        return [Entrant(name=name, inputs=inputs, needs={" or ".join(entries): inputs}) for name in SEQUENCE_MODELS]

    def contest(self, entrants: Sequence[Entrant], inputs: Sequence[str]) -> "Contest":
        from glaucofed_common.models.contest_sequences import sequence_models

        return sequence_models([entrant.name for entrant in entrants], len(inputs), self.width, self.hidden)
