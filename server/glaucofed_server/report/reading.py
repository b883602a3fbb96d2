"""`results.json`, as the report reads it. A task holds only the parts that its kind gives."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from pydantic import BaseModel, Field

from glaucofed_common.config import Name
from glaucofed_common.graph import Graph
from glaucofed_common.preferences import Preference
from glaucofed_common.results import ARMS, HEADLINES, Curve, Figure
from glaucofed_server.report.parts import title

GROUPS = ("gain", "curves", "subgroups", "flow", "cohort", "sets", "preferences")  # below a site; not arms


class Holding(BaseModel):
    findings: list[tuple[str, str]] = Field(default_factory=list)


class Protection(BaseModel):
    masked: bool = False
    exposed: list[str] = Field(default_factory=list)


class TaskResults(BaseModel):
    node: str
    model: str
    status: str = "done"
    error: str | None = None
    hash: str | None = None
    seconds: float | None = None
    rounds: int | None = None
    history: list[dict[str, Any]] = Field(default_factory=list)
    problems: list[dict[str, Any]] = Field(default_factory=list)
    holdings: dict[str, Holding] = Field(default_factory=dict)
    protection: Protection = Protection()
    epsilon: dict[str, float] = Field(default_factory=dict)
    preference: Preference = Preference()
    preferences: list[dict[str, Any]] = Field(default_factory=list)
    graph: Graph | None = None
    graph_withheld: str | None = None
    comparison: dict[str, Any] | None = None
    mean: dict[str, dict[str, float]] = Field(default_factory=dict)  # over the sites that have every arm
    sites: dict[Name, dict[str, Any]] = Field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{title(self.model)}, on the {self.node} node"

    @cached_property
    def leaves(self) -> dict[tuple[str, ...], Figure | Curve]:
        """Every result by its path, which starts with the site."""
        return dict(_leaves(self.sites, ()))

    def figure(self, *path: str) -> Figure | None:
        found = self.leaves.get(path)
        return found if isinstance(found, Figure) else None

    def names(self, *branch: str) -> list[str]:
        """The names just below a branch, at any site."""
        depth = len(branch) + 1
        return list(dict.fromkeys(path[depth] for path in self.leaves if path[1:depth] == branch and path[depth:]))

    @cached_property
    def headline(self) -> str | None:
        return next((metric for metric in HEADLINES if metric in self.names("federated")), None)

    @cached_property
    def arms(self) -> list[str]:
        """The models that were scored, with the usual four first."""
        scored = [name for name in self.names() if name not in GROUPS and self.headline in self.names(name)]
        return [arm for arm in ARMS if arm in scored] + [arm for arm in scored if arm not in ARMS]


class RunResults(BaseModel):
    synthetic: bool = False
    seed: int
    versions: dict[str, str] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)
    finished: str = ""
    tasks: dict[Name, TaskResults]

    @property
    def sites(self) -> list[str]:
        return list(dict.fromkeys(site for task in self.tasks.values() for site in (*task.sites, *task.holdings)))

    def absent(self, task: str) -> list[str]:
        """The run's sites that have no result for a task."""
        return [
            entry["name"] for entry in self.settings.get("sites", ()) if entry["name"] not in self.tasks[task].sites
        ]

    def held_out(self, task: str) -> list[str]:
        entries = [entry for entry in self.settings.get("tasks", ()) if entry["name"] == task]
        return [site for entry in entries for site in entry.get("holdout", ())]


def as_figure(entry: Mapping[str, Any]) -> Figure:
    return Figure.model_validate({name: entry.get(name) for name in Figure.model_fields})


def _leaves(tree: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Figure | Curve]]:
    for name, branch in tree.items():
        if not isinstance(branch, dict):
            continue
        if isinstance(branch.get("x"), list):
            yield (*path, name), Curve.model_validate({"patients": None} | branch)
        elif "value" in branch and not isinstance(branch["value"], dict):
            yield (*path, name), as_figure(branch)
        else:
            yield from _leaves(branch, (*path, name))
