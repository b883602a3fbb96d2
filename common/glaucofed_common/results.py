"""Declared per-site results. Each one says how many patients stand behind it, so that the exit can withhold it."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from glaucofed_common.config import Strict

ARMS = ("federated", "alone", "baseline", "pooled")  # every task has these
HEADLINES = ("auc", "dice")  # and one of these metrics


class Figure(Strict):
    """One number with its 95% interval. Without a value, `reason` says why."""

    value: float | None
    low: float | None = None
    high: float | None = None
    patients: int | None  # distinct patients behind it, with folds pooled
    reason: str | None = None


class Curve(Strict):
    x: tuple[float, ...]
    y: tuple[float, ...]
    patients: int | None  # distinct patients behind the point that has the fewest
    reason: str | None = None


# Keys are paths in `results.json` below the site, such as "federated/auc".
Results = dict[str, Figure | Curve]
RESULTS = TypeAdapter(Results)


def nest(results: Mapping[str, Figure | Curve]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, result in results.items():
        *branches, leaf = path.split("/")
        branch = tree
        for name in branches:
            branch = branch.setdefault(name, {})
        branch[leaf] = result.model_dump(mode="json", exclude=None if result.reason else {"reason"})
    return tree
