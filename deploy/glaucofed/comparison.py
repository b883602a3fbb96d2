"""`glaucofed compare` as a function: a simulated run whose tasks are studies."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from glaucofed.simulation.runner import Runtime, simulate_run
from glaucofed_common.config import parse, read_toml
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.files import csv_text, write_file
from glaucofed_common.runfile import Run

Study = Literal["sets", "sequences"]
MODELS: Mapping[Study, str] = {"sets": "compare", "sequences": "compare_sequences"}


def compare(
    run_file: str | Path,
    out: str | Path,
    data: str | Path | None = None,
    study: Study = "sets",
    runtime: Runtime = "local",
) -> dict[str, Any]:
    """Rank biomarker sets, or sequence models, at a run file's sites. Returns what `results.json` holds.

    The run file's tasks of this study are run, or else one with the defaults. Its other tasks are left out.
    """
    if study not in MODELS:
        raise InputError(f"study: {study!r} is not known; {suggest(study, list(MODELS))}")
    path, model = Path(run_file), MODELS[study]
    settings = read_toml(path)
    own = [task for task in parse(Run, settings, path).tasks if task.model == model]
    default = {"name": model, "node": "tabular", "model": model}
    run = parse(Run, settings | {"tasks": own if own else [default]}, path)
    results = simulate_run(run, path.parent, Path(out), Path(data) if data else None, runtime)
    comparisons = {name: task["comparison"] for name, task in results["tasks"].items()}
    for table, rows in ("ranking", _ranking), ("pairs", _pairs):
        lines = [{"task": name, **row} for name, comparison in comparisons.items() for row in rows(comparison)]
        header = list(dict.fromkeys(key for line in lines for key in line))
        write_file(Path(out, f"{table}.csv"), csv_text(header, ([line.get(key) for key in header] for line in lines)))
    return results


def _ranking(comparison: Mapping[str, Any]) -> list[dict[str, Any]]:
    absent = [{"name": entrant["name"], "note": f"not held: {entrant['reason']}"} for entrant in comparison["not_held"]]
    return [*map(_flat, comparison["ranking"]), *absent]


def _pairs(comparison: Mapping[str, Any]) -> list[dict[str, Any]]:
    return list(map(_flat, comparison["pairs"]))


def _flat(entry: Mapping[str, Any]) -> dict[str, Any]:
    """One cell per figure: `auc`, `auc_low`, `auc_high` and so on."""
    cells: dict[str, Any] = {}
    for key, value in entry.items():
        if isinstance(value, dict):
            cells |= {f"{key}_{part}".removesuffix("_value"): figure for part, figure in value.items()}
        else:
            cells[key] = " ".join(value) if isinstance(value, list) else value
    return cells
