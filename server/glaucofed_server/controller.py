"""Runs a run file's tasks in turn, and writes the run's folder. Started again on that folder, it resumes."""

import time
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from glaucofed_common.errors import Failure, InputError
from glaucofed_common.modelfolder import load_model, save_model
from glaucofed_common.runfile import Run
from glaucofed_server import checkpoints
from glaucofed_server.checkpoints import Checkpoints
from glaucofed_server.driver import Driver
from glaucofed_server.events import Events, now
from glaucofed_server.exchange import Exchange, Names
from glaucofed_server.plans.base import Outcome
from glaucofed_server.results import failure_of, new_results, write_results


def execute(
    run: Run, grid: Grid, out: Path, names: Names | None = None, *, report: bool = True, resumable: bool = True
) -> None:
    """A task that fails does not stop the others, unless its settings are wrong. A Failure then names each one."""
    if not run.tasks:
        raise InputError("the run file has no [[tasks]]")
    started = _claim(run, out)
    events, exchange = Events(out), Exchange(grid, run.deadline, names)
    events.emit("run_started", tasks=[task.name for task in run.tasks], sites=[site.name for site in run.sites])
    outcomes: dict[str, Outcome] = {}
    records: dict[str, Any] = {}
    for task in run.tasks:
        saved = Checkpoints(out / checkpoints.FOLDER / task.name, keeps_rounds=resumable)
        records[task.name] = _task(Driver(run, task, exchange, saved, events), out / "models" / task.name, outcomes)
        if records[task.name].get("wrong_input"):
            break
    write_results(out, new_results(run, started, records))
    if report:
        from glaucofed_server.report import write_report  # matplotlib is slow to import

        write_report(out)
    if failure := failure_of(records):
        events.emit("run_failed", error=str(failure))
        raise failure
    events.emit("run_done")


def _claim(run: Run, out: Path) -> str:
    """When this run started in this folder."""
    saved, settings = Checkpoints(out / checkpoints.FOLDER), run.model_dump(mode="json")
    claim = saved.read("run")
    if claim is None:
        claim = {"settings": settings, "started": now()}
        saved.write("run", claim)
    elif Run.model_validate(claim["settings"]) != run:
        raise InputError(f"{out} holds another run; name a new folder")
    return str(claim["started"])


def _task(driver: Driver, folder: Path, outcomes: dict[str, Outcome]) -> dict[str, Any]:
    """The task's entry in `results.json`. If it succeeds, its outcome joins `outcomes`."""
    task, saved, events = driver.task, driver.checkpoints, driver.events
    if done := saved.read("done"):
        outcomes[task.name] = Outcome(load_model(folder) if "hash" in done["record"] else None, done["details"])
        return dict(done["details"] | done["record"])

    start = time.monotonic()
    events.emit("task_started", task=task.name, rounds=task.rounds)
    try:
        outcome = driver.drive(outcomes)
        record = driver.record() | {"status": "done", "seconds": round(time.monotonic() - start, 1)}
        if outcome.model:
            save_model(outcome.model, folder)
            record |= outcome.model.card.model_dump(mode="json", include={"threshold", "preference"})
            record["hash"] = outcome.model.hash
    except Failure as error:
        events.emit("task_failed", task=task.name, error=str(error))
        return driver.record() | {"status": "failed", "error": str(error), "wrong_input": isinstance(error, InputError)}
    saved.write("done", {"record": record, "details": dict(outcome.details)})
    saved.drop_rounds()
    events.emit("task_done", task=task.name, seconds=record["seconds"])
    outcomes[task.name] = outcome
    return {**outcome.details, **record}
