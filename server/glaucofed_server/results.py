"""A run's `results.json`."""

import json
import platform
import statistics
from importlib.metadata import version
from pathlib import Path
from typing import Any

from glaucofed_common.errors import Failure, InputError
from glaucofed_common.files import write_json
from glaucofed_common.results import ARMS, HEADLINES
from glaucofed_common.runfile import Run
from glaucofed_server.events import now

FORMAT = 1
FILE = "results.json"
PACKAGES = ("glaucofed", "flwr", "torch", "timm", "numpy", "pandas", "scikit-learn")


def new_results(run: Run, started: str, tasks: dict[str, Any]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "synthetic": any(task["synthetic"] for task in tasks.values()),
        "seed": run.seed,
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
        "settings": run.model_dump(mode="json"),
        "started": started,
        "finished": now(),
        "tasks": tasks,
    }


def write_results(out: Path, results: dict[str, Any]) -> None:
    for task in results["tasks"].values():
        task["mean"] = _means_within_sites(task["sites"])
    write_json(out / FILE, results)


def read_results(out: Path) -> dict[str, Any]:
    return dict(json.loads((out / FILE).read_bytes()))


def failure_of(tasks: dict[str, Any]) -> Failure | None:
    """One error that names every failed task, with its cause."""
    failed = [task for task in tasks.values() if task["status"] == "failed"]
    kind = InputError if any(task["wrong_input"] for task in failed) else Failure
    return kind("\n".join(task["error"] for task in failed)) if failed else None


def _means_within_sites(sites: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Never a pooled figure, which would reward a model for knowing the site.

    Means can be compared only over the same sites, so a site counts if it has each of the `ARMS` that any site has.
    """
    scores = [
        {
            (arm, metric): value
            for arm, metrics in arms.items()
            for metric in HEADLINES
            if (value := metrics.get(metric, {}).get("value")) is not None
        }
        for arms in sites.values()
    ]
    needed = {key for site in scores for key in site if key[0] in ARMS}
    whole = [site for site in scores if site and needed <= site.keys()]
    shared = [key for site in whole[:1] for key in site if all(key in other for other in whole)]
    return {arm: {metric: statistics.fmean(site[arm, metric] for site in whole)} for arm, metric in shared}
