"""The run file: which sites train which tasks."""

import pkgutil
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from glaucofed_common.catalogue import Biomarker
from glaucofed_common.config import Name, Strict
from glaucofed_common.errors import suggest
from glaucofed_common.kinds import KINDS, Kind
from glaucofed_common.policy import Policy, Privacy

MAX_SITES = 256


class Task(Strict):
    """The keys that every model takes. Each model's subclass adds its own, and sets its defaults."""

    PAPER: ClassVar[Mapping[str, Any]] = {}  # the defaults under `recipe = "paper"`

    name: Name
    node: str
    model: str
    recipe: Literal["default", "paper"] = "default"
    rounds: int = Field(10, ge=1, le=10_000)
    aggregation: Literal["mean", "median", "trimmed_mean"] = "mean"
    optimiser: Literal["fedavg", "fedavgm", "fedadam"] = "fedavg"
    server_rate: float | None = Field(None, gt=0)
    proximal: float = Field(0, ge=0)  # FedProx's mu
    holdout: tuple[Name, ...] = ()  # sites that receive and score the model, and contribute nothing
    preferences: bool = True

    @property
    def kind(self) -> Kind:
        return KINDS[self.model]

    @property
    def masks_hide(self) -> bool:
        """False where a task's totals, taken together, give away each site's terms."""
        return True

    @property
    def derive(self) -> str | None:
        """A function of the site that brings derived inputs up to date, before the site says what it holds."""
        return None

    def among(self, held: Mapping[str, Biomarker]) -> tuple[str, ...]:
        """Those of a site's biomarkers that this task may read."""
        return tuple(held) if self.kind.needs == ("table",) else ()

    @model_validator(mode="before")
    @classmethod
    def _follow_recipe(cls, data: Any) -> Any:
        return {**cls.PAPER, **data} if isinstance(data, dict) and data.get("recipe") == "paper" else data

    @model_validator(mode="after")
    def _node_fits(self) -> Self:
        if self.node not in self.kind.nodes:
            raise ValueError(f"node: '{self.node}' does not train {self.model}; {suggest(self.node, self.kind.nodes)}")
        return self


def read_task(data: Any) -> Any:
    """Validate a task with the settings of the model that it names."""
    if not isinstance(data, dict):
        return data
    if "model" not in data:
        return Task.model_validate(data)
    model = str(data["model"])
    if model not in KINDS:
        raise ValueError(f"model: '{model}' is not known; {suggest(model, KINDS)}")
    return pkgutil.resolve_name(KINDS[model].settings).model_validate(data)


AnyTask = Annotated[SerializeAsAny[Task], BeforeValidator(read_task)]


class SiteEntry(Strict):
    name: Name
    sources: tuple[str, ...] = ()  # simulation only
    policy: Policy = Policy()  # simulation only: a real site's policy is its own


class Run(Strict):
    seed: int = Field(0, ge=0, lt=2**32)
    sites: tuple[SiteEntry, ...] = Field(min_length=1, max_length=MAX_SITES)
    tasks: tuple[AnyTask, ...] = ()
    synthetic: bool = False  # marks every result and model as resting on synthetic data
    masking: bool | None = None  # None: on wherever three or more sites take part
    privacy: Privacy | None = None
    deadline: float = Field(1800, gt=0)  # seconds that a round waits for a site
    quorum: int | None = Field(None, ge=1)  # None: more than half of a task's sites

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sites = [site.name for site in self.sites]
        for key, names in ("sites", sites), ("tasks", [task.name for task in self.tasks]):
            for name, count in Counter(name.lower() for name in names).items():
                if count > 1:
                    raise ValueError(f"{key}: the name '{name}' is used {count} times; give each its own")
        if self.quorum and self.quorum > len(sites):
            raise ValueError(f"quorum: {self.quorum} is more than the {len(sites)} sites of this run")
        for task in self.tasks:
            for name in set(task.holdout) - set(sites):
                raise ValueError(f"task '{task.name}': holdout: '{name}' is not a site; {suggest(name, sites)}")
            if set(task.holdout) == set(sites):
                raise ValueError(f"task '{task.name}': holdout: it names every site; leave one to train")
            if task.aggregation != "mean" and self.masking is not False:
                raise ValueError(
                    f"task '{task.name}': aggregation: {task.aggregation} reads each site's update; "
                    "add `masking = false` at the top of the file"
                )
        return self
