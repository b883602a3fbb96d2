"""A run's `results.json`."""

import json
import platform
import statistics
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from glaucofed_common.errors import Failure, InputError
from glaucofed_common.files import write_json
from glaucofed_common.runfile import Run
from glaucofed_server.events import now

FORMAT = 1
FILE = "results.json"
PACKAGES = ("glaucofed", "flwr", "torch", "timm", "numpy", "pandas", "scikit-learn")
HEADLINES = ("auc", "dice")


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
    """Never a pooled figure, which would reward a model for knowing the site."""
    values = defaultdict(list)
    for arms in sites.values():
        for arm, metrics in arms.items():
            for metric in HEADLINES:
                if metrics.get(metric, {}).get("value") is not None:
                    values[arm, metric].append(metrics[metric]["value"])
    return {arm: {metric: statistics.fmean(found)} for (arm, metric), found in values.items()}
