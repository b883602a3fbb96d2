"""Simulates a run: builds the sites, runs both apps, and adds what only a simulation can know."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from glaucofed.simulation.grid import run_in_process
from glaucofed_clients.ingest import import_file
from glaucofed_clients.responder import Responder
from glaucofed_clients.site import Site
from glaucofed_common.config import load
from glaucofed_common.errors import Failure, InputError, suggest
from glaucofed_common.files import write_file
from glaucofed_common.results import RESULTS, Results, nest
from glaucofed_common.runfile import Run, SiteEntry, Task
from glaucofed_server import checkpoints, events
from glaucofed_server.results import FILE, failure_of, read_results, write_results

Runtime = Literal["local", "flower"]
MARKER = ".glaucofed-simulation"
WRITTEN = ("sites", "models", "report", "report.html", checkpoints.FOLDER, events.EVENTS, FILE)


def simulate(
    run_file: str | Path, out: str | Path, data: str | Path | None = None, runtime: Runtime = "local"
) -> dict[str, Any]:
    """Train a run file's tasks on its sites' sources, write `out`, and return what `results.json` holds."""
    path = Path(run_file)
    return simulate_run(load(Run, path), path.parent, Path(out), Path(data) if data else None, runtime)


def simulate_run(
    run: Run, folder: Path, out: Path, data: Path | None = None, runtime: Runtime = "local"
) -> dict[str, Any]:
    """As `simulate`, for a run whose sources are relative to `folder`."""
    if not run.tasks:
        raise InputError("the run file has no [[tasks]]")
    return run_sites(run, build_sites(run, folder, out, data), out, runtime)


def build_sites(run: Run, folder: Path, out: Path, data: Path | None = None) -> list[Site]:
    """Import each site's sources. An earlier simulation in `out` is replaced only once they have all been read."""
    if data and not data.is_dir():
        raise InputError(f"--data: {data} is not a folder")
    for entry in run.sites:
        _check_sources(entry, folder)
    taken = [name for name in WRITTEN if (out / name).exists()]
    for place in filter(Path.is_file, (out, *out.parents)):
        raise InputError(f"--out: {place} is a file; name a folder")
    if taken and not (out / MARKER).exists():
        raise InputError(f"--out: {out / taken[0]} was not written by a simulation; name a new folder")
    staging = out / ".sites"
    _remove(staging)
    try:
        for entry in run.sites:
            events.announce("importing", site=entry.name)
            site = Site.create(staging / entry.name, entry.name, salt=entry.name, policy=entry.policy)
            for source in entry.sources:
                report = import_file(site, folder / source, data=data)
                for finding in report.findings:
                    events.announce("note", text=f"{entry.name}: {finding.kind} in {finding.field}: {finding.message}")
                if left_out := report.rows_read - report.rows_stored:
                    events.announce("note", text=f"{entry.name}: {left_out} rows of {source} were not stored")
            site.store.close()
        write_file(out / MARKER, "A new simulation into this folder replaces the one that is here.\n")
        for name in taken:
            _remove(out / name)
        staging.rename(out / "sites")
    finally:
        _remove(staging)
    return [Site.open(out / "sites" / entry.name) for entry in run.sites]


def run_sites(run: Run, sites: Sequence[Site], out: Path, runtime: Runtime = "local") -> dict[str, Any]:
    """Run on sites that exist. If a task fails, the others' results and the report are written before the Failure.

    Figures come from the sites' own folders, where none is withheld.
    """
    from glaucofed_server.report import write_report

    out = out.resolve()
    try:
        if runtime == "flower":
            from glaucofed.simulation.flower import run_on_superlink

            run_on_superlink(run, list(sites), out)
        else:
            run_in_process(run, sites, out)
    except Failure:
        if not (out / FILE).exists():
            raise
    results = read_results(out)
    for task, record in zip(run.tasks, results["tasks"].values(), strict=False):
        present = {site.name: site for site in sites if site.name in record["sites"]}
        figures = {
            name: RESULTS.validate_json(site.results_file(task.name).read_bytes()) for name, site in present.items()
        }
        pooled = _pooled(task, present, out) if present and "hash" in record else {}
        record["sites"] = {name: nest(own | pooled.get(name, {})) for name, own in figures.items()}
    write_results(out, results)
    write_report(out)
    if failure := failure_of(results["tasks"]):
        raise failure
    return results


def _pooled(task: Task, sites: dict[str, Site], out: Path) -> dict[str, Results]:
    """The same model on all data in one place, trained from the task's last instruction."""
    events.announce("pooling", task=task.name)
    responder = Responder(next(iter(sites.values())))
    request = checkpoints.Checkpoints(out / checkpoints.FOLDER / task.name).read_final()
    final = request and responder.instruction(request)
    return responder.node(task).pooled(sites, final) if final else {}


def _check_sources(entry: SiteEntry, folder: Path) -> None:
    if not entry.sources:
        raise InputError(f"site '{entry.name}': sources: a simulated site needs at least one source file")
    for source in entry.sources:
        path = folder / source
        if not path.exists():
            nearby = [file.name for file in path.parent.glob(f"*{path.suffix}")]
            raise InputError(f"site '{entry.name}': sources: {path} does not exist; {suggest(path.name, nearby)}")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
